//! The list of sources, read as the agent and the hook read it.

use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use idlefirst_core::objects::pod::Strings;
use idlefirst_core::policy::{Policy, Shape, Source};
use idlefirst_core::work::{Measurement, Reading};
use idlefirst_sources::cgroup::CgroupError;
use idlefirst_sources::probe::{Containers, Target};
use idlefirst_sources::probes;

fn policy(settings: &[(&str, &str)]) -> Policy {
    let annotations = settings.iter().map(|(name, value)| (format!("idlefirst.io/{name}"), value.to_string()));
    let labels = Strings::from([("idlefirst.io/mode".into(), "job".into())]);
    Policy::resolve(&labels, &annotations.collect(), &Shape::default()).unwrap()
}

async fn read(setting: (&str, &str), containers: Containers) -> Measurement {
    let target = Target {
        proc_root: "/proc".into(),
        containers,
        addresses: vec![Ipv4Addr::LOCALHOST.into()],
        node_addresses: Vec::new(),
        timeout: Duration::from_secs(120),
    };
    probes(&policy(&[setting])).remove(0).1.read(Arc::new(target)).on_this_thread().await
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
