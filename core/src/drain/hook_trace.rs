//! How far a container's hook has come, by the processes that the container holds. Unlike a call, that can be read again.

use crate::objects::injection::HookSpec;
use crate::objects::time::{format_duration, parse_duration};
use std::time::Duration;

/// The command that a hook leaves running when it exits.
pub const RELEASED: &str = "released";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HookTrace {
    pub container: String,
    pub stage: Stage,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Waiting { age: Duration },
    Released { grace_used: Duration },
}

impl HookTrace {
    /// The arguments of the process that a hook leaves.
    pub fn released(container: &str, grace_used: Duration) -> [String; 3] {
        [RELEASED.into(), format!("--container={container}"), format!("--grace-used={}", format_duration(grace_used))]
    }

    /// Of a process of `drain-hook` that started `age` ago.
    pub fn of(command: &str, age: Duration) -> Option<Self> {
        let words: Vec<String> = command.split(' ').skip(1).take(3).map(String::from).collect();
        let (verb, flags) = words.split_first()?;
        let stage = match verb.as_str() {
            "wait" => Stage::Waiting { age },
            RELEASED => {
                let used = flags.iter().find_map(|flag| parse_duration(flag.strip_prefix("--grace-used=")?).ok());
                Stage::Released { grace_used: age + used.unwrap_or_default() }
            }
            _ => return None,
        };
        Some(Self { container: HookSpec::from_flags(flags).container, stage })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hook_and_what_it_leaves_name_their_container() {
        let seconds = Duration::from_secs;
        let hook = HookSpec::from_flags(&["--container=web".into()]).to_command().join(" ");
        let left = format!("/idlefirst/drain-hook {}", HookTrace::released("web", seconds(5)).join(" "));
        let trace = |stage| Some(HookTrace { container: "web".into(), stage });
        assert_eq!(HookTrace::of(&hook, seconds(2)), trace(Stage::Waiting { age: seconds(2) }));
        assert_eq!(HookTrace::of(&left, seconds(2)), trace(Stage::Released { grace_used: seconds(7) }));
        assert_eq!(HookTrace::of("/idlefirst/drain-hook run -- wait", seconds(2)), None);
    }
}
