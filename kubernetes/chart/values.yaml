# docs/kubernetes-reference.md explains each value.

image:
  # Where you have pushed the image of `cargo xtask image`. This default is its name on a node that has imported it.
  repository: localhost/cgdev
  # The chart's appVersion, if empty.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# `audit` reports what `enforce` would refuse, and `off` removes the guard and the grants.
# A node's label cgdev.io/mode overrides it.
mode: audit

# These pods may open every GPU. Whoever can create a pod that matches can do so too, so list only what you run.
exempt:
  - namespace: gpu-operator
  - namespace: nvidia-device-plugin
  - namespace: dra-driver-nvidia-gpu
  - namespace: nvidia-dra-driver-gpu
  - namespace: kube-amd-gpu
  # The vendors' plain manifests.
  - namespace: kube-system
    podSelector:
      matchExpressions:
        - key: name
          operator: In
          values: [nvidia-device-plugin-ds, amdgpu-dp-ds, amdgpu-lr-ds]

# The kubelet's --root-dir.
kubeletRoot: /var/lib/kubelet
# The kubelet keeps this directory here whatever its --root-dir is.
devicePluginsDir: /var/lib/kubelet/device-plugins
# Where NVIDIA's driver is installed on the node. NVIDIA's operator keeps it in /run/nvidia/driver.
# If it is empty, the daemon goes without NVML.
driverRoot: /
# The runtime's NRI socket, which need not exist.
nriSocket: /var/run/nri/nri.sock

# The address of the probes and the metrics. Use "[::]" where pods have IPv6 addresses.
listenAddress: 0.0.0.0

agent:
  port: 9874
  resources:
    requests: {cpu: 10m, memory: 32Mi}
  extraEnv: []
  extraVolumeMounts: []

daemon:
  # The port of the daemon's own metrics, such as 9873. With 0 it serves none.
  metricsPort: 0
  resources:
    requests: {cpu: 10m, memory: 64Mi}
  extraEnv: []
  extraVolumeMounts: []

extraVolumes: []

# A node that these stop selecting keeps its guard. Set its mode to `off` first.
nodeSelector:
  kubernetes.io/os: linux
affinity: {}
tolerations:
  - operator: Exists

priorityClassName: system-node-critical
# With the host's network, the pod need not wait for the CNI after a reboot. Its ports are then the node's.
hostNetwork: false
podLabels: {}
podAnnotations: {}
# How many nodes an upgrade takes at once.
maxUnavailable: 10%

# Needs the Prometheus operator.
podMonitor:
  enabled: false
  interval: 30s
  labels: {}

# The job that cleans the nodes before `helm uninstall` deletes anything.
uninstall:
  # Keep it below Helm's --timeout, which is 5 minutes, so that the job can name the nodes that it waited for.
  timeoutSeconds: 240
  tolerations:
    - {key: node-role.kubernetes.io/control-plane, operator: Exists}
    - {key: nvidia.com/gpu, operator: Exists}
    - {key: amd.com/gpu, operator: Exists}
