//! The list of sources, read as the agent and the hook read it.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use idlefirst_core::objects::injection::HookSpec;
use idlefirst_core::objects::pod::Strings;
use idlefirst_core::policy::{Policy, Shape, Source};
use idlefirst_core::work::{Measurement, Reading};
use idlefirst_sources::cgroup::CgroupError;
use idlefirst_sources::probe::{Containers, Target};
use idlefirst_sources::{probe, probes};

pub fn policy(settings: &[(&str, &str)]) -> Policy {
    let annotations = settings.iter().map(|(name, value)| (format!("idlefirst.io/{name}"), value.to_string()));
    let labels = Strings::from([("idlefirst.io/mode".into(), "job".into())]);
    Policy::resolve(
        &labels,
        &annotations.collect(),
        &Shape::of_hook(&HookSpec::from_flags(&["--observed=true".into()])),
    )
    .unwrap()
}

pub fn target(containers: Containers) -> Arc<Target> {
    Arc::new(Target {
        proc_root: "/proc".into(),
        containers,
        addresses: vec![Ipv4Addr::LOCALHOST.into()],
        node_addresses: Vec::new(),
        meshed: false,
        is_drain: true,
        timeout: Duration::from_secs(120),
    })
}

async fn read(setting: (&str, &str), containers: Containers) -> Measurement {
    probes(&policy(&[setting])).remove(0).1.read(target(containers)).on_this_thread().await
}

/// One probe, read again and again from inside.
fn reader(source: Source, value: &str) -> impl AsyncFn() -> Reading + use<> {
    let probe = probe(source, &policy(&[(source.name(), value), ("exec-every", "1s")])).unwrap();
    async move || probe.clone().read(target(Containers::Own { is_first: true })).on_this_thread().await.reading
}

#[test]
fn each_source_that_the_policy_sets_and_nothing_reports_has_a_probe() {
    let all = [("gauge", ":1/"), ("process", "a"), ("connections", "1"), ("holds", "true"), ("cpu", "1")];
    let probed = |settings| probes(&policy(settings)).into_iter().map(|(source, _)| source).collect::<Vec<_>>();
    assert_eq!(probed(&all), [Source::Gauge, Source::Process, Source::Connections]);
    assert_eq!(probed(&[]), []);
}

#[tokio::test]
async fn a_worker_need_show_only_in_the_first_measured_container() {
    let pattern = ("process", r"^no-such-worker (\d+)");
    assert!(matches!(read(pattern, Containers::Own { is_first: true }).await.reading, Reading::Failed(_)));
    assert_eq!(read(pattern, Containers::Own { is_first: false }).await.reading, Reading::Count(0.0));
}

#[tokio::test]
async fn containers_that_cannot_be_seen_give_no_count() {
    for setting in [("process", "a"), ("connections", "1")] {
        for (cgroups, why) in [(Err(CgroupError::Missing), "no cgroup"), (Ok(Vec::new()), "no process")] {
            let reading = read(setting, Containers::Measured(cgroups)).await.reading;
            assert!(matches!(&reading, Reading::Failed(text) if text.contains(why)), "{setting:?}: {reading:?}");
        }
    }
}

#[tokio::test]
async fn the_readers_own_connections_are_counted_and_a_closed_port_is_unreachable() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, own) = (listener.local_addr().unwrap(), || Containers::Own { is_first: true });
    let _connection = (TcpStream::connect(address).unwrap(), listener.accept().unwrap());
    assert_eq!(read(("connections", &address.port().to_string()), own()).await.reading, Reading::Count(1.0));
    drop(listener);
    assert!(read(("gauge", &format!(":{}/", address.port())), own()).await.unreachable);
}

#[tokio::test]
async fn closed_ports_mean_no_work_only_once_they_have_been_open() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port().to_string();
    let (early, late) = (reader(Source::Connections, &port), reader(Source::Connections, &port));
    assert_eq!(early().await, Reading::Count(0.0));
    drop(listener);
    assert_eq!(early().await, Reading::Count(0.0));
    assert!(matches!(late().await, Reading::Failed(_)));
}

#[tokio::test]
async fn a_request_is_work_until_it_is_answered_and_a_kept_connection_is_none() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let port = address.port().to_string();
    let (requests, calls) = (reader(Source::Requests, &port), reader(Source::Calls, &port));
    let (mut client, (mut server, _)) = (TcpStream::connect(address).unwrap(), listener.accept().unwrap());
    let pass = |from: &mut TcpStream, to: &mut TcpStream| {
        from.write_all(&[b'x'; 100]).and_then(|()| to.read_exact(&mut [0; 100])).unwrap();
    };
    let counts_become = async |count| {
        let both = async {
            while [requests().await, calls().await] != [Reading::Count(count), Reading::Count(count)] {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        };
        tokio::time::timeout(Duration::from_secs(50), both)
            .await
            .unwrap_or_else(|_| panic!("the counts are not {count}"));
    };
    counts_become(0.0).await;
    for _ in 0..2 {
        pass(&mut client, &mut server);
        counts_become(1.0).await;
        pass(&mut server, &mut client);
        counts_become(0.0).await;
    }
    // As a TCP probe does, to a server that is slow to close its own end.
    drop(client);
    assert_eq!(server.read(&mut [0]).unwrap(), 0);
    assert_eq!(requests().await, Reading::Count(0.0));
}

#[tokio::test]
async fn a_command_gives_its_number_or_one_clear_failure() {
    for (command, answer) in [
        ("echo ' 3'", Ok(3.0)),
        ("sh -c 'echo 0; exit 1'", Ok(0.0)),
        ("sh -c 'echo 2; exit 3'", Err("ended with")),
        ("echo secret", Err("does not print a number")),
        ("echo NaN", Err("does not print a number")),
        ("yes", Err("over 4096 bytes")),
        ("sleep 600", Err("did not finish within 5s")),
        ("/no/such", Err("cannot be started")),
    ] {
        match (reader(Source::Exec, command)().await, answer) {
            (Reading::Count(count), Ok(wanted)) => assert_eq!(count, wanted),
            (Reading::Failed(why), Err(words)) => assert!(why.contains(words) && !why.contains("secret"), "{why}"),
            other => panic!("{command}: {other:?}"),
        }
    }
}
