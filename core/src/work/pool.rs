//! The `pool` source: a count of jobs from what a worker's processes and threads wait for.

use super::process::{Process, with_descendants};
use crate::policy::Pool;

/// Dramatiq's default.
const THREADS: usize = 8;
const FEEDING_THREADS: usize = 3;

/// `workers` are the topmost processes of the program. `waits` gives, for each thread of a process, the kernel function in
/// which it sleeps, or `0` while it runs; None if the kernel will not tell. `reads_from_parent` says whether a process is
/// known to wait on a pipe that its parent has open too.
pub fn count(
    pool: Pool,
    workers: &[&Process],
    all: &[Process],
    waits: impl Fn(u32) -> Option<Vec<String>>,
    reads_from_parent: impl Fn(&Process) -> bool,
) -> Result<usize, &'static str> {
    const HIDDEN: &str = "the kernel does not tell what the worker waits for: set idlefirst.io/log-start and log-end";
    if workers.is_empty() {
        return Err("the worker is not running");
    }
    let children = |parent: &Process| all.iter().filter(|child| child.parent == parent.pid).collect::<Vec<_>>();
    let mut jobs = 0;
    for worker in workers {
        let words: Vec<_> = worker.command.split([' ', '=', '(', ')']).collect();
        // Some kernels give `0` for every thread. A worker whose every thread really runs shows by its CPU.
        let sleeps = |own: &&Process| waits(own.pid).is_none_or(|threads| threads.iter().any(|wait| wait != "0"));
        if pool != Pool::GroupLeaders && !sleeps(worker) && !children(worker).iter().any(sleeps) {
            return Err(HIDDEN);
        }
        jobs += match pool {
            Pool::GroupLeaders if worker.command.contains("SimpleWorker") => {
                return Err("SimpleWorker shows no job from outside: install setproctitle, or take a hold in each job");
            }
            Pool::GroupLeaders => {
                let below = with_descendants(all, [*worker]);
                all.iter()
                    .filter(|own| own.pid != worker.pid && below.contains(&own.pid) && own.group == own.pid)
                    .count()
            }
            Pool::PipeReaders
                if children(worker).is_empty()
                    || option(&words, "-P", "--pool").is_some_and(|pool| pool != "prefork") =>
            {
                return Err("only the prefork pool shows its jobs from outside: add the Celery snippet from the docs");
            }
            Pool::PipeReaders => {
                // Where the children have titles, those tell the pool from a log server or a cleaner.
                let (is_titled, mut pool) = (|child: &&Process| child.command.contains("PoolWorker"), children(worker));
                let has_titles = pool.iter().any(is_titled);
                if has_titles {
                    pool.retain(is_titled);
                }
                let pool = pool.into_iter().map(|child| Ok((child, waits(child.pid).ok_or(HIDDEN)?)));
                let pool = pool.collect::<Result<Vec<_>, &str>>()?;
                let reads_pipe = |threads: &[String]| threads.first().is_none_or(|wait| wait.contains("pipe_"));
                // With a broker that it must poll, the children share one pipe and queue for its lock, and threads feed it.
                let shares_pipe = pool.iter().filter(|(_, threads)| reads_pipe(threads)).count() == 1
                    && waits(worker.pid).is_some_and(|threads| threads.len() > FEEDING_THREADS);
                let queues = |threads: &[String]| shares_pipe && matches!(threads, [only] if only.contains("futex"));
                // A job reads a pipe too while it waits for a command. But a child may also be left from an earlier job.
                let rests = |(child, threads): &&(&Process, Vec<String>)| {
                    (reads_pipe(threads) || queues(threads)) && (children(child).is_empty() || reads_from_parent(child))
                };
                let busy = pool.len() - pool.iter().filter(rests).count();
                // The scheduler that `--beat` adds sleeps, as a job would.
                let has_beat = !has_titles && words.iter().any(|word| matches!(*word, "-B" | "--beat"));
                busy.saturating_sub(has_beat.into())
            }
            Pool::LockWaiters => {
                let size = option(&words, "-t", "--threads").and_then(|size| size.parse().ok()).unwrap_or(THREADS);
                let threads = children(worker).into_iter().map(|child| waits(child.pid).ok_or(HIDDEN));
                let pools: Vec<_> = threads
                    .collect::<Result<Vec<_>, _>>()?
                    .into_iter()
                    .filter(|threads| threads.len() > size)
                    .collect();
                if pools.is_empty() {
                    return Err("it shows no pool of threads: add Dramatiq's Prometheus middleware");
                }
                pools
                    .iter()
                    .map(|threads| size.saturating_sub(threads.iter().filter(|wait| wait.contains("futex")).count()))
                    .sum()
            }
        };
    }
    Ok(jobs)
}

/// The value of an option, as in `-t 16`, `-t16` or `--threads 16`. `words` are split at `=` too.
fn option<'a>(words: &[&'a str], short: &str, long: &str) -> Option<&'a str> {
    let apart = words.windows(2).find(|pair| pair[0] == short || pair[0] == long).map(|pair| pair[1]);
    apart.or_else(|| words.iter().find_map(|word| word.strip_prefix(short)))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Process 1 is the worker. Each other has its parent, its group, and its threads' waits.
    fn jobs(pool: Pool, command: &str, others: &[(u32, u32, &str)]) -> Option<usize> {
        let worker = Process { pid: 1, group: 1, command: command.into(), ..Process::default() };
        let rest =
            (2..).zip(others).map(|(pid, &(parent, group, _))| Process { pid, parent, group, ..Process::default() });
        let all: Vec<_> = [worker].into_iter().chain(rest).collect();
        let own = if command.contains("-b sqla") { "poll futex poll futex" } else { "ep_poll" };
        let waits = |pid: u32| {
            Some(if pid == 1 { own } else { others[pid as usize - 2].2 })
                .filter(|waits| *waits != "hidden")
                .map(|waits| waits.split(' ').map(String::from).collect())
        };
        let reads_from_parent = |own: &Process| others[own.pid as usize - 2].2.contains("of_parent");
        count(pool, &[&all[0]], &all, waits, reads_from_parent).ok()
    }

    #[test]
    fn each_pool_shows_its_jobs_or_says_that_it_cannot() {
        use Pool::{GroupLeaders, LockWaiters, PipeReaders};
        let (idle, asleep) = ((1, 1, "anon_pipe_read"), (1, 1, "hrtimer_nanosleep"));
        for (pool, command, others, expected) in [
            (PipeReaders, "celery worker", &[idle, (1, 1, "pipe_wait futex_wait")][..], Some(0)),
            (PipeReaders, "celery worker", &[idle, asleep, (1, 1, "0")], Some(2)),
            (PipeReaders, "celery worker", &[idle, (2, 1, "0")], Some(1)),
            (PipeReaders, "celery worker", &[(1, 1, "pipe_read_of_parent"), (2, 1, "0")], Some(0)),
            (PipeReaders, "[celeryd] (celery worker --pool=prefork)", &[idle], Some(0)),
            (PipeReaders, "celery worker", &[idle, (1, 1, "futex_do_wait")], Some(1)),
            (PipeReaders, "celery -b sqla worker", &[idle, (1, 1, "futex_do_wait")], Some(0)),
            (PipeReaders, "celery -b sqla worker", &[idle, asleep, (1, 1, "futex_do_wait")], Some(1)),
            (PipeReaders, "celery -b sqla worker", &[asleep, (1, 1, "futex_do_wait")], Some(2)),
            (PipeReaders, "celery worker -B", &[idle, asleep], Some(0)),
            (PipeReaders, "celery worker --pool=threads", &[idle], None),
            (PipeReaders, "celery worker", &[], None),
            (PipeReaders, "celery worker", &[(1, 1, "hidden")], None),
            (GroupLeaders, "rq worker --with-scheduler", &[asleep], Some(0)),
            (GroupLeaders, "rq worker", &[(1, 2, "0"), (2, 2, "0")], Some(1)),
            (GroupLeaders, "rq worker -w rq.SimpleWorker", &[], None),
            (
                LockWaiters,
                "dramatiq app -t 2",
                &[(1, 1, "hrtimer_nanosleep futex_do_wait futex_do_wait"), idle],
                Some(0),
            ),
            (LockWaiters, "dramatiq app --threads=2", &[(1, 1, "hrtimer_nanosleep wait_woken futex_do_wait")], Some(1)),
            (LockWaiters, "dramatiq app -t2", &[(1, 1, "hrtimer_nanosleep wait_woken futex_do_wait")], Some(1)),
            (PipeReaders, "celery worker -Pgevent", &[idle], None),
            (LockWaiters, "dramatiq app", &[idle], None),
        ] {
            assert_eq!(jobs(pool, command, others), expected, "{command} {others:?}");
        }
    }

    #[test]
    fn children_outside_the_pool_are_no_jobs_and_a_kernel_that_hides_every_wait_gives_no_count() {
        let process =
            |pid, command: &str| Process { pid, parent: pid.min(2) - 1, command: command.into(), ..Process::default() };
        let all = [
            process(1, "[celeryd: celery@w:MainProcess] -active- (airflow celery worker -B -l info)"),
            process(2, "[celeryd: celery@w:ForkPoolWorker-1]"),
            process(3, "airflow serve-logs"),
            process(4, "python airflow celery worker"),
        ];
        let at_rest = |pid| Some(vec![if pid == 2 { "pipe_read" } else { "do_select" }.to_owned()]);
        let jobs = |waits: fn(u32) -> Option<Vec<String>>| count(Pool::PipeReaders, &[&all[0]], &all, waits, |_| false);
        assert_eq!(jobs(at_rest), Ok(0));
        assert_eq!(jobs(|_| Some(vec!["do_select".into()])), Ok(1));
        assert!(jobs(|_| Some(vec!["0".into()])).is_err());
    }
}
