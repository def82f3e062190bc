//! The `pre-stop` setting: whether the app's own preStop runs before the wait for the work, or after it.

use crate::invalid::Invalid;
use crate::objects::injection::PreStop;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PreStopOrder {
    Before,
    After,
}

impl PreStopOrder {
    pub(super) fn parse(text: &str) -> Result<Self, Invalid> {
        match text.to_lowercase().as_str() {
            "before" => Ok(Self::Before),
            "after" => Ok(Self::After),
            _ => Err(Invalid::because("is neither before nor after")),
        }
    }
}

/// What a preStop does to the worker, as far as its words tell. The worse comes last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum PreStopEffect {
    Harmless,
    Unclear,
    /// It ends a worker, unless that finishes its jobs on TERM.
    SendsTerm,
    EndsTheWorker,
}

const HARMLESS: [&str; 14] =
    [":", "[", "cat", "date", "echo", "exit", "false", "pgrep", "printf", "rm", "sleep", "test", "touch", "true"];
/// Words that come before a command, or between two.
const SYNTAX: [&str; 19] = [
    "!", "ash", "bash", "busybox", "dash", "do", "done", "else", "env", "exec", "fi", "if", "sh", "sudo", "then",
    "until", "while", "xargs", "zsh",
];
const KILLERS: [&str; 4] = ["kill", "killall", "killall5", "pkill"];
/// Signals that workers take as a request to go quiet, and the one that only tests.
const MILD_SIGNALS: [&str; 9] = ["0", "10", "12", "20", "cont", "tstp", "usr1", "usr2", "winch"];
/// Nobody sends these by default. An owner who chose one usually did so because the worker finishes its jobs on it.
const CHOSEN_SIGNALS: [&str; 6] = ["1", "2", "3", "hup", "int", "quit"];
const ENDING_VERBS: [&str; 8] =
    ["graceful-stop", "halt", "kill", "quit", "quitquitquit", "shutdown", "stop", "terminate"];

impl PreStopEffect {
    pub fn of(pre_stop: &PreStop) -> Self {
        match pre_stop {
            PreStop::Sleep { .. } => Self::Harmless,
            PreStop::HttpGet { path, .. } if is_ending_verb(path) => Self::EndsTheWorker,
            PreStop::HttpGet { .. } => Self::Unclear,
            PreStop::Exec { command } => {
                let script = command.join(" ").to_lowercase();
                script
                    .split([';', '&', '|', '\n', '(', ')', '`', '{', '}'])
                    .map(Self::of_command)
                    .max()
                    .unwrap_or(Self::Harmless)
            }
        }
    }

    fn of_command(command: &str) -> Self {
        let words = command.split_whitespace().map(|word| word.trim_matches(['"', '\'']));
        let is_syntax =
            |word: &&str| word.starts_with(['-', '>']) || word.contains('=') || SYNTAX.contains(&last_part(word));
        let mut words = words.skip_while(is_syntax);
        let Some(program) = words.next().map(last_part) else { return Self::Harmless };
        let arguments: Vec<_> = words.collect();
        if KILLERS.contains(&program) {
            let after_flag =
                arguments.windows(2).filter(|pair| matches!(pair[0], "-s" | "--signal")).map(|pair| pair[1]);
            let flags = arguments.iter().filter_map(|word| word.strip_prefix("--signal=").or(word.strip_prefix('-')));
            let names: Vec<_> = flags.chain(after_flag).map(|name| name.trim_start_matches("sig")).collect();
            let sends = |signals: &[&str]| names.iter().any(|name| signals.contains(name));
            let effects = [
                (sends(&["9", "kill"]) || program == "killall5", Self::EndsTheWorker),
                (sends(&MILD_SIGNALS), Self::Harmless),
                (sends(&CHOSEN_SIGNALS), Self::Unclear),
            ];
            return effects.into_iter().find(|(applies, _)| *applies).map_or(Self::SendsTerm, |(_, effect)| effect);
        }
        // A number is what is left of `2>&1`.
        if HARMLESS.contains(&program) || program.parse::<u8>().is_ok() {
            Self::Harmless
        } else if arguments.iter().any(|word| is_ending_verb(word)) {
            Self::EndsTheWorker
        } else {
            Self::Unclear
        }
    }
}

fn last_part(word: &str) -> &str {
    word.rsplit('/').next().unwrap_or(word)
}

fn is_ending_verb(word: &str) -> bool {
    ENDING_VERBS.contains(&last_part(word.split('?').next().unwrap_or(word).trim_end_matches('/')))
}

#[cfg(test)]
mod tests {
    use super::PreStopEffect::{EndsTheWorker, Harmless, SendsTerm, Unclear};
    use super::*;

    #[test]
    fn a_command_is_judged_by_the_worst_of_its_parts() {
        for (script, effect) in [
            ("kill 1", SendsTerm),
            ("/bin/kill -TERM 1", SendsTerm),
            ("pkill -f sidekiq", SendsTerm),
            ("ray stop", EndsTheWorker),
            ("sleep 5; /usr/sbin/nginx -s quit", EndsTheWorker),
            ("pgrep worker | xargs kill -9", EndsTheWorker),
            ("kill -SIGINT $(pidof node) && sleep 3", Unclear),
            ("curl -X POST http://localhost:15000/quitquitquit", EndsTheWorker),
            ("sleep 15", Harmless),
            ("touch /tmp/stop; echo stop >/proc/1/fd/1 2>&1", Harmless),
            ("pkill -TSTP -f sidekiq", Harmless),
            ("kill -s SIGUSR1 1; while kill -0 1; do sleep 1; done", Harmless),
            ("/app/pre-stop.sh", Unclear),
            ("sleep 1 && python manage.py deregister", Unclear),
        ] {
            let direct = script.split(' ').map(String::from).collect();
            for command in [vec!["/bin/sh".into(), "-ec".into(), script.into()], direct] {
                assert_eq!(PreStopEffect::of(&PreStop::Exec { command }), effect, "{script}");
            }
        }
    }

    #[test]
    fn a_call_is_judged_by_its_path() {
        let get = |path: &str| PreStop::HttpGet { host: String::new(), port: 80, path: path.into(), headers: vec![] };
        assert_eq!(
            ["/actuator/shutdown?now", "/drain"].map(|path| PreStopEffect::of(&get(path))),
            [EndsTheWorker, Unclear]
        );
    }
}
