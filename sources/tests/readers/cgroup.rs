//! Finding and reading cgroups, in the layout of each runtime and driver.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::time::Duration;

use idlefirst_sources::cgroup::{Cgroup, CgroupError, Cgroups};

use crate::fixtures::{Tree, sample};

const LAYOUTS: [&str; 8] = [
    "kubepods/burstable/pod{UID}/{ID}",
    "kubepods/pod{UID}/{ID}",
    "kubepods/besteffort/pod{UID}/crio-{ID}",
    "kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod{U_ID}.slice/cri-containerd-{ID}.scope",
    "kubepods.slice/kubepods-pod{U_ID}.slice/crio-{ID}.scope",
    "kubepods.slice/kubepods-pod{U_ID}.slice/docker-{ID}.scope",
    "kubelet.slice/kubelet-kubepods.slice/kubelet-kubepods-burstable.slice/\
     kubelet-kubepods-burstable-pod{U_ID}.slice/cri-containerd-{ID}.scope",
    "system.slice/containerd.service/kubepods-besteffort-pod{U_ID}.slice:cri-containerd:{ID}",
];
/// Where CPU is accounted: v2, then v1 mounted in its two ways.
const MOUNTS: [&str; 3] = [".", "cpu,cpuacct", "cpuacct"];

fn id(number: u32) -> String {
    format!("{number:064x}")
}

fn uid(number: u32) -> String {
    format!("0a1b2c3d-0000-4000-8000-{number:012}")
}

fn path(layout: &str, pod: u32, container: u32) -> String {
    layout.replace("{UID}", &uid(pod)).replace("{U_ID}", &uid(pod).replace('-', "_")).replace("{ID}", &id(container))
}

/// A cgroup that has used `number` seconds, and holds the process `number`.
fn add(tree: &Tree, mount: &str, dir: &str, number: u32) {
    match mount {
        "." => tree.write(&format!("./{dir}/cpu.stat"), format!("usage_usec {number}000000\nuser_usec 1\n")),
        _ => tree.write(&format!("{mount}/{dir}/cpuacct.usage"), format!("{number}000000000\n")),
    };
    tree.write(&format!("{mount}/{dir}/cgroup.procs"), format!("{number}\n"));
}

fn pod_pids(cgroups: &Cgroups, uid: &str) -> Result<Vec<u32>, CgroupError> {
    Ok(cgroups.containers_of(uid)?.into_iter().flat_map(|(_, pids)| pids).collect())
}

fn seconds(cgroup: Result<Cgroup, CgroupError>) -> Result<u64, CgroupError> {
    Ok(cgroup?.cpu_usage()?.as_secs())
}

#[test]
fn containers_and_pods_are_found_in_every_layout() {
    for (layout, mount) in LAYOUTS.into_iter().flat_map(|layout| MOUNTS.map(|mount| (layout, mount))) {
        let tree = Tree::new();
        for (pod, container) in [(1, 10), (1, 11), (2, 20)] {
            add(&tree, mount, &path(layout, pod, container), container);
        }
        let cgroups = Cgroups::new(tree.root());
        assert_eq!(pod_pids(&cgroups, &uid(1)), Ok(vec![10, 11]), "{layout}");
        assert_eq!(seconds(cgroups.find(&id(11))), Ok(11), "{layout}");
        assert_eq!(cgroups.find(&id(20)).unwrap().pids(), Ok(vec![20]), "{layout}");
        assert_eq!(pod_pids(&cgroups, &uid(1).replace('-', "_")), Ok(vec![10, 11]), "{layout}");
        assert_eq!(seconds(cgroups.find(&id(30))), Err(CgroupError::Missing), "{layout}");
        assert_eq!(pod_pids(&cgroups, &uid(3)), Ok(vec![]), "{layout}");

        add(&tree, mount, &path(LAYOUTS[0], 3, 30), 30);
        assert_eq!(seconds(cgroups.find(&id(30))), Ok(30), "a later container, in {layout}");
    }
}

/// The capture has a line for each cgroup of a real node: its path, its `usage_usec` and its processes.
#[test]
fn every_container_of_a_node_with_systemd_and_cgroup_v2_is_found() {
    let (tree, capture) = (Tree::new(), String::from_utf8(sample("cgroups-v2-systemd.txt")).unwrap());
    let lines: Vec<Vec<&str>> = capture.lines().map(|line| line.split(' ').collect()).collect();
    for line in &lines {
        tree.write(&format!("{}/cpu.stat", line[0]), format!("usage_usec {}\n", line[1]));
        tree.write(&format!("{}/cgroup.procs", line[0]), line[2..].join("\n"));
    }
    let (cgroups, mut containers) = (Cgroups::new(tree.root()), 0);
    for line in &lines {
        let Some((pod, scope)) = line[0].split_once(".slice/cri-containerd-") else { continue };
        let cgroup = cgroups.find(scope.trim_end_matches(".scope")).unwrap();
        assert_eq!(cgroup.cpu_usage().unwrap().as_micros().to_string(), line[1]);
        let of_pod = pod_pids(&cgroups, &pod.rsplit("-pod").next().unwrap().replace('_', "-")).unwrap();
        assert!(line[2..].iter().all(|pid| of_pod.contains(&pid.parse().unwrap())) && of_pod.len() < 4, "{line:?}");
        containers += 1;
    }
    assert!(containers >= 6, "three classes of pod, each with its sandbox");
}

#[test]
fn a_monitor_is_skipped_and_processes_in_child_cgroups_count() {
    let tree = Tree::new();
    let dir = path(LAYOUTS[4], 1, 10);
    add(&tree, ".", &dir.replace("crio-", "crio-conmon-"), 99);
    let cgroups = Cgroups::new(tree.root());
    assert_eq!(seconds(cgroups.find(&id(10))), Err(CgroupError::Missing));

    add(&tree, ".", &dir, 10);
    tree.write(&format!("{dir}/container/cgroup.procs"), "12\n0\n11\n");
    assert_eq!(cgroups.find(&id(10)).unwrap().pids(), Ok(vec![10, 11, 12]));
    assert_eq!(pod_pids(&cgroups, &uid(1)), Ok(vec![10, 11, 12]));
}

#[test]
fn a_cgroup_inside_a_container_does_not_pass_for_another_container() {
    let tree = Tree::new();
    for pod in [1, 3] {
        add(&tree, ".", &format!("{}/{}", path(LAYOUTS[1], pod, pod), id(20)), 99);
    }
    add(&tree, ".", &path(LAYOUTS[0], 2, 20), 20);
    assert_eq!(seconds(Cgroups::new(tree.root()).find(&id(20))), Ok(20));
}

#[test]
fn usage_is_read_afresh_and_garbage_is_never_zero() {
    for (mount, file, later) in [(".", "cpu.stat", "usage_usec 1500\n"), ("cpuacct", "cpuacct.usage", "1500000\n")] {
        let (tree, dir) = (Tree::new(), path(LAYOUTS[0], 1, 10));
        add(&tree, mount, &dir, 10);
        let cgroup = Cgroups::new(tree.root()).find(&id(10)).unwrap();
        tree.write(&format!("{mount}/{dir}/{file}"), later);
        assert_eq!(cgroup.cpu_usage(), Ok(Duration::from_micros(1500)));
        for garbage in [&b""[..], b"usage_usec -1\n", b"nr_periods 0\n", b"\xff"] {
            tree.write(&format!("{mount}/{dir}/{file}"), garbage);
            assert_eq!(cgroup.cpu_usage(), Err(CgroupError::Garbled));
        }
        tree.write(&format!("{mount}/{dir}/cgroup.procs"), "ten\n");
        assert_eq!(cgroup.pids(), Err(CgroupError::Garbled));
        fs::remove_dir_all(cgroup.path()).unwrap();
        assert_eq!(cgroup.pids(), Ok(vec![]));
    }
}

#[test]
fn a_malformed_id_matches_nothing() {
    let tree = Tree::new();
    add(&tree, ".", &path(LAYOUTS[0], 1, 10), 10);
    let cgroups = Cgroups::new(tree.root());
    for bad in ["", "..", "a/b"] {
        assert_eq!(seconds(cgroups.find(bad)), Err(CgroupError::BadId));
        assert_eq!(pod_pids(&cgroups, bad), Err(CgroupError::BadId));
    }
    assert_eq!(pod_pids(&cgroups, "0a1b2c3d"), Ok(vec![]));
}

/// The usage that the process 10 finds for itself, when `/proc/self/cgroup` gives this path.
fn own_seconds(tree: &Tree, mount: &str, listed: &str) -> Result<u64, CgroupError> {
    let proc = Tree::new();
    let v1 = format!("3:cpuset:/other\n2:cpu,cpuacct:/{listed}\n0::/other\n");
    proc.write("10/cgroup", if mount == "." { format!("0::/{listed}\n") } else { v1 });
    symlink("10", proc.root().join("self")).unwrap();
    seconds(Cgroup::own(tree.root(), proc.root()))
}

#[test]
fn a_container_finds_itself_whatever_is_mounted_and_namespaced() {
    let dir = path(LAYOUTS[3], 1, 10);
    for mount in MOUNTS {
        let (own_mounted, node_mounted) = (Tree::new(), Tree::new());
        add(&own_mounted, mount, "", 10);
        add(&node_mounted, mount, "", 99);
        assert_eq!(own_seconds(&node_mounted, mount, ""), Err(CgroupError::Missing), "the node is not the container");
        add(&node_mounted, mount, &dir, 10);
        for tree in [&own_mounted, &node_mounted] {
            assert_eq!(own_seconds(tree, mount, ""), Ok(10));
            assert_eq!(own_seconds(tree, mount, &dir), Ok(10));
        }
    }
}

#[test]
fn a_caller_in_a_child_cgroup_finds_the_whole_container() {
    for dir in [path(LAYOUTS[4], 1, 7), ".".into()] {
        let tree = Tree::new();
        add(&tree, ".", &dir, 7);
        add(&tree, ".", &format!("{dir}/init.scope"), 10);
        tree.write(&format!("{dir}/cgroup.type"), "domain\n");
        assert_eq!(own_seconds(&tree, ".", &format!("{dir}/init.scope")), Ok(7));
    }
}

#[test]
fn this_process_is_in_its_own_cgroup_and_has_used_cpu() {
    let cgroup = Cgroup::own(Path::new("/sys/fs/cgroup"), Path::new("/proc")).unwrap();
    assert!(cgroup.pids().unwrap().contains(&std::process::id()));
    assert!(cgroup.cpu_usage().unwrap() > Duration::ZERO);
}

#[test]
#[ignore = "needs root, to make a cgroup"]
fn a_cgroup_that_the_kernel_has_removed_is_gone() {
    let root = Path::new("/sys/fs/cgroup");
    let id = id(std::process::id());
    let dir = Cgroup::own(root, Path::new("/proc")).unwrap().path().join(&id);
    fs::create_dir(&dir).unwrap();
    let found = Cgroups::new(root).find(&id).and_then(|cgroup| Ok((cgroup.cpu_usage()?, cgroup)));
    fs::remove_dir(&dir).unwrap();
    let (usage, cgroup) = found.unwrap();
    assert_eq!((usage, cgroup.cpu_usage(), cgroup.pids()), (Duration::ZERO, Err(CgroupError::Gone), Ok(vec![])));
}
