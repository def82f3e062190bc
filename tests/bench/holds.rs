//! How soon a hold shows on its pod, how soon its end lets the pod go, and what the sidecar costs at rest.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::thread::sleep;
use std::time::{Duration, Instant, SystemTime};

use idlefirst_tests::report::{Row, millis_between, percentile, size};
use idlefirst_tests::usage::millicores;
use idlefirst_tests::*;

const NODE: &str = "node1";
/// Longer than any hook's period, so that jobs end at every phase of it.
const PHASES: Duration = secs(1);
/// For the kubelet to finish with the pods that have just started.
const SETTLE: Duration = secs(3);

pub fn measure() -> Vec<Row> {
    let t = Test::private(1);
    let mut rows = sidecar_at_rest(&t);
    rows.extend(to_annotation_and_exit(&t));
    rows
}

fn sidecar_at_rest(t: &Test) -> Vec<Row> {
    let pod = t.worker("resting").holds().pod();
    t.start_job(&pod, Job::sleep());
    t.end_jobs(&pod);
    t.wait_state(&pod, "idle");
    let (sidecar, start) = (t.process(NODE, "[^ ]*/drain-hook sidecar"), Instant::now());
    let before = sidecar.cpu_time();
    sleep(secs(size(5, 60)));
    let cpu = millicores(sidecar.cpu_time() - before, start.elapsed());
    vec![
        Row::at_most("Sidecar resident memory at rest", sidecar.resident_mb(), 3.0, "MB"),
        Row::at_most("Sidecar CPU at rest", cpu, 1.0, "mcores"),
    ]
}

/// A pod whose PID 1 is a shell that runs what we send it.
struct Remote {
    pod: String,
    shell: BufReader<TcpStream>,
}

impl Remote {
    /// They start side by side, and all are ready before anything is timed.
    fn start<'t>(t: &Test, workloads: impl Iterator<Item = Workload<'t>>) -> Vec<Self> {
        let create = |workload: Workload| {
            let listener = TcpListener::bind((t.ledger_address().ip(), 0)).unwrap();
            let address = listener.local_addr().unwrap();
            let script = format!("exec nc {} {} -e sh", address.ip(), address.port());
            (workload.scratch("/tmp").shell(&script, &[]).create_pod(), listener)
        };
        let connect = |(pod, listener): (String, TcpListener)| {
            t.wait_pod(&pod, "is ready", Pod::is_ready);
            let stream = listener.accept().unwrap().0;
            stream.set_nodelay(true).unwrap();
            Self { pod, shell: BufReader::new(stream) }
        };
        workloads.map(create).collect::<Vec<_>>().into_iter().map(connect).collect()
    }

    /// Says when the line was sent.
    fn send(&mut self, line: &str) -> SystemTime {
        let now = SystemTime::now();
        self.shell.get_mut().write_all(format!("{line}\n").as_bytes()).unwrap();
        now
    }

    fn wait_for_line(&mut self) -> SystemTime {
        assert!(self.shell.read_line(&mut String::new()).unwrap() > 0, "the shell of {} has ended", self.pod);
        SystemTime::now()
    }
}

/// Each pod gives one sample of each kind: an agent publishes a flapping pod's idleness later and later.
fn to_annotation_and_exit(t: &Test) -> Vec<Row> {
    let (history, mut phase) = (t.history(), fastrand::Rng::with_seed(1));
    let (mut shown, mut patched, mut exits, mut shell_exits) = (vec![], vec![], vec![], vec![]);
    for batch in 0..size(1, 4) {
        let workloads = (0..size(2, 25)).map(|n| t.worker(&format!("held-{batch}-{n}")).set("holds", "true"));
        let mut pods = Remote::start(t, workloads);
        pods.iter().for_each(|held| drop(t.wait_state(&held.pod, "idle")));
        sleep(SETTLE);
        for held in &mut pods {
            let asked = SystemTime::now();
            t.patch::<Pod>(&held.pod, json!({"metadata": {"annotations": {"example.com/bare": "patch"}}}));
            let seen = history.when(&held.pod, asked, |change| change.pod.annotation("example.com/bare").is_some());
            patched.push(millis_between(asked, seen));

            sleep(millis(200));
            let taken = held.send("/idlefirst/drain-hook run -- sh -c 'read -r _'");
            shown.push(millis_between(taken, history.when(&held.pod, taken, |change| change.pod.is_protected())));
            sleep(millis(200));
        }
        for held in pods {
            t.delete(&held.pod);
            t.wait_draining(&held.pod);
            exits.push(time_hook_exit(t, held, "/idlefirst/drain-hook wait", PHASES.mul_f64(phase.f64())));
        }
    }
    let poll = ["/shell/sh", "-c", "while [ -e /tmp/busy ]; do sleep 1; done"];
    let hook = json!({"lifecycle": {"preStop": {"exec": {"command": poll}}}});
    let stock = |n| t.worker(&format!("stock-{n}")).stock().grace(600).container(hook.clone());
    for mut stock in Remote::start(t, (0..size(1, 20)).map(stock)) {
        stock.send("touch /tmp/busy; echo; read -r _; rm /tmp/busy");
        stock.wait_for_line();
        t.delete(&stock.pod);
        shell_exits.push(time_hook_exit(t, stock, "/shell/sh -c while", PHASES.mul_f64(phase.f64())));
    }
    let [shown_p99, patch, exit, shell] = [&shown, &patched, &exits, &shell_exits].map(|times| percentile(times, 99));
    let what = format!("Hold taken -> annotation seen, p99 of {}", shown.len());
    vec![
        Row::at_most(&what, shown_p99, 100.0, "ms").beside("one bare pod patch", patch, "ms"),
        Row::at_most(&format!("{what}, within 3x a patch"), shown_p99, 3.0 * patch, "ms")
            .beside("the same", patch, "ms"),
        Row::at_most(&format!("Last hold ends -> hook exits, p99 of {}", exits.len()), exit, 100.0, "ms").beside(
            "a shell hook that polls each second",
            shell,
            "ms",
        ),
    ]
}

/// Ends the job, and watches from the node until the hook's process has ended.
fn time_hook_exit(t: &Test, mut remote: Remote, hook: &str, after: Duration) -> f64 {
    let watch = format!(
        "until pid=$(pgrep --oldest --full '^{hook}'); do sleep 0.05; done; echo; exec 3<> <(:)
         while [[ -e /proc/$pid/exe ]]; do read -rt 0.002 -u 3; done; echo"
    );
    let mut watcher = t.node_command(NODE, &watch).stdout(std::process::Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(watcher.stdout.take().unwrap()).lines();
    lines.next().expect("the hook is found").unwrap();
    sleep(after);
    let ended = remote.send("");
    lines.next().expect("the hook ends").unwrap();
    let exited = SystemTime::now();
    watcher.wait().unwrap();
    // The shell ends with its input.
    drop(remote);
    millis_between(ended, exited)
}
