//! What the agent asks of the kubelet and of the API server.

use cgdev_tests::eventually;
use cgdev_tests::kubernetes::{Cluster, NODE_NAME, Pod, Query, Resource};

use crate::demo;
use crate::host::{GPU, gpus, pod, settle, uuid};

#[test]
fn a_hundred_pods_at_once_stay_within_the_kubelets_rate_limit() {
    let (sandbox, _host) = demo!(Gpus);
    let mut cluster = Cluster::new(&sandbox);
    cluster.enforce();
    let pods = Vec::from_iter((0..100).map(|number| match Pod::new(&format!("team/job-{number}")) {
        pod if number % 4 == 0 => (pod.device(GPU, &format!("{}::{number}", uuid(1))), vec![1]),
        pod if number % 4 == 1 => (pod.claim("gpu.nvidia.com", "gpu-0"), vec![2]),
        pod => (pod, vec![]),
    }));

    // One after another, so that no answer of the kubelet covers the next pod.
    for (pod, _) in &pods {
        cluster.schedule(pod);
        cluster.run_sandbox(pod);
    }

    assert_eq!(cluster.kubelet.calls().refused, 0);
    for (pod, expected) in &pods {
        assert_eq!(&gpus(&cluster, &sandbox.probe(&cluster.cgroup(pod))), expected, "{}", pod.name);
    }
}

#[test]
fn it_watches_only_its_node_its_pods_and_the_grants_and_lists_each_once() {
    let (sandbox, _host) = demo!(Gpus);
    let mut cluster = Cluster::new(&sandbox);
    cluster.enforce();
    eventually("it watches", || cluster.api.watches() == 3);
    let train = pod("team/train", &[1]);
    drop(cluster.run_privileged(&train));
    cluster.delete(&train);
    settle(&cluster);

    cluster.api.end_watches();
    eventually("it watches again", || cluster.api.watches() == 3);

    let requests = cluster.api.requests();
    for query in &requests.queries {
        let field = match query.resource {
            Resource::Nodes => Some(format!("metadata.name={NODE_NAME}")),
            Resource::Pods => Some(format!("spec.nodeName={NODE_NAME}")),
            Resource::Grants => None,
        };
        assert_eq!(query.parameters.get("fieldSelector"), field.as_ref());
    }
    let (watches, lists): (Vec<&Query>, Vec<_>) = requests.queries.iter().partition(|query| query.is_watch());
    assert_eq!((lists.len(), watches.len(), requests.refused.len()), (3, 6, 0), "{requests:#?}");
    // Any other list is read from etcd, which goes through the objects of the whole cluster.
    for list in lists.iter().filter(|list| list.resource != Resource::Grants) {
        assert_eq!(list.parameters["resourceVersion"], "0");
    }
}
