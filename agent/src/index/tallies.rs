//! What has happened to each workload's pods on this node, since the agent started.

use idlefirst_core::objects::pod::Pod;
use idlefirst_core::protocol::wire::Tally;
use std::collections::BTreeMap;

/// Jobs and bare pods bring new names without end. Past this, the one that was used longest ago goes.
const MOST: usize = 1000;

#[derive(Default)]
pub struct Tallies {
    /// By namespace, kind and name, each with when it was last used.
    all: BTreeMap<(String, String, String), (u64, Tally)>,
    uses: u64,
}

/// Anyone can name an owner, and the name goes into a metric's label.
fn name_like(text: &str) -> String {
    text.chars().take(253).map(|c| if c.is_ascii_alphanumeric() || "-.".contains(c) { c } else { '_' }).collect()
}

impl Tallies {
    pub fn of(&mut self, pod: &Pod) -> &mut Tally {
        let (kind, name) = pod.workload();
        let key = (pod.metadata.namespace.clone(), name_like(kind), name_like(name));
        if self.all.len() >= MOST && !self.all.contains_key(&key) {
            let oldest = self.all.values().map(|(used, _)| *used).min();
            self.all.retain(|_, (used, _)| Some(*used) != oldest);
        }
        self.uses += 1;
        let (used, tally) = self.all.entry(key).or_insert_with_key(|(namespace, kind, name)| {
            (0, Tally { namespace: namespace.clone(), kind: kind.clone(), name: name.clone(), ..Tally::default() })
        });
        *used = self.uses;
        tally
    }

    pub fn iter(&self) -> impl Iterator<Item = &Tally> {
        self.all.values().map(|(_, tally)| tally)
    }
}
