//! Never worse than stock: random pods, each run with the label and without.

mod play;
mod shape;

use fastrand::Rng;
use idlefirst_tests::*;

use play::play;
use shape::{Shape, Trouble};

/// Pairs on the node at once. More would starve two cores.
const AT_ONCE: usize = 10;

/// Makes it plainer for as long as it still fails.
fn shrink(t: &Test, mut shape: Shape, mut faults: Vec<String>) -> (Shape, Vec<String>) {
    loop {
        let plainer = shape.plainer();
        let mut batches = plainer.chunk_by(|a, b| a.trouble == b.trouble);
        let failing =
            |batch: &[Shape]| batch.iter().copied().zip(play(t, batch)).find(|(_, faults)| !faults.is_empty());
        let Some(found) = batches.find_map(failing) else { return (shape, faults) };
        (shape, faults) = found;
    }
}

#[test]
fn no_shape_of_pod_is_worse_off_than_its_stock_twin() {
    let (seed, t) = (seed(), Setup::own_node().weight(count(4, usize::MAX)).start());
    let mut random = Rng::with_seed(seed);
    let mut shapes: Vec<_> = (0..count(5, 300)).map(|_| Shape::random(&mut random)).collect();
    // Each kind of trouble takes a round of its own, and has scenarios of its own in the short form.
    shapes.iter_mut().for_each(|shape| shape.trouble = count(Trouble::None, shape.trouble));
    shapes.sort_by_key(|shape| shape.trouble);

    let batches = shapes.chunk_by(|a, b| a.trouble == b.trouble).flat_map(|alike| alike.chunks(AT_ONCE));
    let played = batches.flat_map(|batch| batch.iter().copied().zip(play(&t, batch)));
    let failed: Vec<_> =
        played.filter(|(_, faults)| !faults.is_empty()).inspect(|failure| println!("failed: {failure:?}")).collect();
    let cut = t.records().runs.into_iter().filter(|run| run.finished.is_none());
    let (twins, managed): (Vec<_>, Vec<_>) = cut.partition(|run| run.worker.starts_with("twin"));
    announce(&format!(
        "differential, seed {seed}: {} shapes, {} failed; jobs cut: {} with the label, {} without",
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
    assert!(!twins.is_empty(), "the control shows the loss");
}
