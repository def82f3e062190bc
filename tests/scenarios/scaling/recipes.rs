//! The examples' queries, against a real Prometheus. Neither prometheus-adapter nor KEDA runs here.

use std::collections::BTreeSet;

use super::*;

#[test]
fn the_adapters_and_kedas_queries_give_each_pods_work() {
    let t = Setup::shared().weight(2).start();
    let workers = t.worker("worker").gauge().uninjected().arg("--slots=2").deployment(2);
    let namesake = t.worker("worker-mail").gauge().uninjected().deployment(1).remove(0);
    [&workers[0], &workers[0], &namesake].iter().for_each(|pod| drop(t.start_job(pod, Job::sleep())));
    let prometheus = t.prometheus(&[]);
    let read = |name| serde_saphyr::from_str::<Value>(&example(name)).unwrap();

    let rule = read("prometheus-adapter-values.yaml")["rules"]["custom"][0].take();
    let query = |series: &str, pod: &str| {
        let matchers = format!(r#"namespace="{}",pod=~"{pod}""#, t.namespace);
        let template = rule["metricsQuery"].as_str().unwrap();
        template.replace("<<.Series>>", series).replace("<<.LabelMatchers>>", &matchers).replace("<<.GroupBy>>", "pod")
    };
    for (series, pod, value) in [("busy", 0, 1.0), ("busy", 1, 0.0), ("in_flight", 0, 2.0), ("in_flight", 1, 0.0)] {
        let samples = prometheus.wait_for(&query(&format!("idlefirst_{series}"), &workers[pod]), |got| got == value);
        assert_eq!(samples[0].labels["pod"], workers[pod]);
    }
    prometheus.wait_for(&query("idlefirst_cpu_demand_cores", &workers[1]), |cores| cores < 0.5);
    let discovered = prometheus.query(rule["seriesQuery"].as_str().unwrap()).unwrap();
    let names: BTreeSet<_> = discovered.iter().map(|series| series.labels["__name__"].as_str()).collect();
    assert_eq!(names, ["idlefirst_busy", "idlefirst_cpu_demand_cores", "idlefirst_in_flight"].into());

    let keda = read("keda-scaledobject.yaml")["spec"]["triggers"][0]["metadata"]["query"].take();
    let keda = keda.as_str().unwrap().replace(r#""jobs""#, &format!("{:?}", t.namespace));
    prometheus.wait_for(&query("idlefirst_busy", &namesake), |busy| busy == 1.0);
    assert_eq!(prometheus.wait_for(&keda, |busy| busy == 1.0).len(), 1);
    t.start_job(&workers[1], Job::sleep());
    prometheus.wait_for(&keda, |busy| busy == 2.0);
}
