//! The harness for scenarios, benchmarks and the demo. Every call blocks, and panics when it cannot do its job.
//!
//! ```ignore
//! let t = Test::shared();
//! let pod = t.worker("busy").gauge().pod();
//! t.start_job(&pod, Job::sleep());
//! t.wait_state(&pod, "busy");
//! t.delete(&pod);
//! holds_for(secs(5), "the job runs on", || t.is_working(&pod));
//! assert_eq!(t.jobs_cut(), 0);
//! ```
//!
//! - A scenario is a module of `tests/scenarios/main.rs`. What the agent decides needs no cluster: see `agent/src/index/tests`.
//! - `Setup::own_node()` gives a test a node whose agent, kubelet and runtime it may stop, in a cluster that such tests share.
//! - `Test::private(nodes)` starts a whole cluster, for a test that disturbs the control plane or the install. That is costly.
//!   `Setup` adds chart values, an audit log, control plane flags, and a weight for a test that uses much CPU.
//! - Wait with `eventually`, and assert no speed. `count(short, soak)` picks a size.
//! - The webhook injects every labelled pod, `.uninjected()` or not. `.unhooked_pod()` gives a managed pod with no hook.
//! - End on `t.jobs_cut()`, and run a stock control that shows the loss.
//!
//! The worker (`tests/worker`) takes jobs from a ledger outside its pod, and records their starts and ends and the signals it gets.
//!
//! | The worker | |
//! |---|---|
//! | Jobs | `Job::sleep()`, `light()` (150m), `spin(threads)`, each `.lasting(…)` or until `end_jobs` |
//! | Stops intake on | TSTP, `/drain`, `--stop-file`, a refused hold (`--holds`) |
//! | Callers from outside the pod | are served, or `--outsiders=refused`, or `--outsiders=dropped` |
//! | On TERM | dies, or `--on-term=ignore`, or `--on-term=finish` |
//! | Port 8080 | `/metrics` (`jobs_running`), `/healthz` (fails after `/sicken`), `/sleep/MILLIS`, `/note/TEXT`, `/bad/{hang,huge,garbage}` |
//! | Commands | `/worker once`, `/worker note TEXT`, `/worker spin MILLIS` |
//!
//! Any other program joins the count by calling `/start/POD/JOB` and `/finish/POD/JOB` at `t.ledger_address()`.

mod accounts;
mod accuracy;
mod agents;
pub mod autoscaler;
mod budget;
mod cluster;
mod controller;
mod examples;
mod faults;
mod fields;
mod fleet;
mod history;
mod hosted;
mod jobs;
mod logs;
mod metrics_server;
mod nodes;
mod objects;
mod pods;
mod prometheus;
pub mod report;
pub mod scaling;
mod settings;
mod spread;
mod stalls;
pub mod surge;
mod test;
pub mod usage;
mod wait;
mod workload;

pub use agents::{AGENT_PORT, SYSTEM_NAMESPACE};
pub use controller::{Admitted, Webhooks};
pub use examples::{Example, announce, beside_stock, install, is_chosen, real_programs, side_by_side};
pub use faults::{Fault, PodFault};
pub use fields::missing_fields;
pub use fleet::Fleet;
pub use history::{Change, History};
pub use idlefirst_test_worker::WORKER_PORT;
pub use idlefirst_test_worker::client::{Reply, request};
pub use idlefirst_test_worker::job::Job;
pub use idlefirst_test_worker::records::{Note, Records, Run};
pub use k8s_openapi::api::core::v1::{Node, Pod};
pub use kube::ResourceExt;
pub use pods::PodExt;
pub use prometheus::{Prometheus, Sample, promtool};
pub use serde_json::{Value, json};
pub use settings::{BUSYBOX_IMAGE, RELEASED_IMAGE, RELEASES, count, image, released, repository, seed, worker_image};
pub use spread::Spread;
pub use test::{Setup, Test};
pub use wait::{eventually, eventually_within, holds_for, millis, secs};
pub use workload::Workload;

// Spelled out, not taken from `core`: the scenarios pin the public names.
pub const STATE: &str = "status.idlefirst.io/state";
pub const DETAIL: &str = "status.idlefirst.io/detail";
pub const COST: &str = "controller.kubernetes.io/pod-deletion-cost";
pub const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";
pub const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";
