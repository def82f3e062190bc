//! Never worse than stock: random pods, each run with the label and without.

mod judge;
mod play;
mod shape;

use fastrand::Rng;
use idlefirst_tests::*;

use play::play;
use shape::{Shape, Trouble};

/// Pairs on the node at once. More would starve two cores.
const AT_ONCE: usize = 10;

/// A shortage ends one pod at a time.
const EVICTED_AT_ONCE: usize = 3;

/// Makes it plainer for as long as it still fails.
fn shrink(t: &Test, mut shape: Shape, mut faults: Vec<String>) -> (Shape, Vec<String>) {
    loop {
        let plainer = shape.plainer();
        let mut batches = plainer.chunk_by(|a, b| a.trouble == b.trouble);
        let failing = |batch: &[Shape]| {
            batch
                .iter()
                .copied()
                .zip(play(t, batch).into_iter().map(|judged| judged.faults))
                .find(|(_, faults)| !faults.is_empty())
        };
        let Some(found) = batches.find_map(failing) else { return (shape, faults) };
        (shape, faults) = found;
    }
}

#[test]
fn no_shape_of_pod_is_worse_off_than_its_stock_twin() {
    let (seed, t) = (seed(), Setup::own_node().weight(usize::MAX).start());
    let mut random = Rng::with_seed(seed);
    let total = std::env::var("IDLEFIRST_TEST_SHAPES").map_or(count(AT_ONCE, 300), |total| total.parse().unwrap());
    // Each kind of trouble takes a round of its own, and has scenarios of its own in the short form.
    let drawn = std::iter::repeat_with(|| Shape::random(&mut random));
    let mut shapes: Vec<_> = drawn.filter(|shape| count(shape.trouble == Trouble::None, true)).take(total).collect();
    shapes.sort_by_key(|shape| std::cmp::Reverse(shape.trouble));

    let at_once = |shape: &Shape| if shape.trouble == Trouble::Shortage { EVICTED_AT_ONCE } else { AT_ONCE };
    let batches = shapes.chunk_by(|a, b| a.trouble == b.trouble).flat_map(|alike| alike.chunks(at_once(&alike[0])));
    let played = batches.flat_map(|batch| batch.iter().copied().zip(play(&t, batch)));
    let played: Vec<_> =
        played.inspect(|(_, judged)| judged.faults.iter().for_each(|fault| println!("failed: {fault}"))).collect();
    // A result takes evidence, and an agent that is away has none.
    let [(clean, counted), (clean_away, counted_away)] = [false, true].map(|is_away| {
        let alike = played.iter().filter(|(shape, _)| (shape.trouble == Trouble::AgentAway) == is_away);
        let results: Vec<_> = alike.filter_map(|(_, judged)| judged.is_clean).collect();
        (results.iter().filter(|is_clean| **is_clean).count(), results.len())
    });
    let lost = played.iter().filter(|(_, judged)| judged.lost_a_signal).count();
    let failed: Vec<_> = played
        .into_iter()
        .map(|(shape, judged)| (shape, judged.faults))
        .filter(|(_, faults)| !faults.is_empty())
        .collect();
    let cut = t.records().runs.into_iter().filter(|run| run.finished.is_none());
    let (twins, managed): (Vec<_>, Vec<_>) = cut.partition(|run| run.worker.starts_with("twin"));
    announce(&format!(
        "differential, seed {seed}: {} shapes, {} failed; jobs cut: {} with the label, {} without; \
         clean: {clean} of {counted} counted pods that cut nothing, and {clean_away} of {counted_away} more whose agent was away; \
         {lost} pods with a native sidecar missed a signal after a restart of the runtime",
        shapes.len(),
        failed.len(),
        managed.len(),
        twins.len()
    ));
    if let Some((shape, faults)) = failed.into_iter().next() {
        let (shape, faults) = shrink(&t, shape, faults);
        let manifest = shape.workload(&t, "smallest", false).template();
        panic!("IDLEFIRST_TEST_SEED={seed}: {faults:?}\nThe smallest shape that fails is {shape:?}:\n{manifest:#}");
    }
    // Ten shapes are too few for a percentage. Each result that is not clean has had to show its cause.
    assert!(count(true, clean * 100 >= counted * 95), "too few results are clean");
    assert!(!twins.is_empty(), "the control shows the loss");
}
