# Slow enough for a laptop's VM to carry in real time:  sudo trainbed run examples/real-clock.yaml
version: 1
clock: real
topology:
  kind: dumbbell
  hosts: 4
  rate: 20Mbit/s
  delay: 1ms
  mtu: 1500
  bottleneck: {rate: 10Mbit/s}
tcp: {rto_min: 200ms}
scheme: priority
capture: [h0]
jobs:
  - {name: urgent, kind: allreduce, hosts: [h0, h2], bytes: 1MB, compute: 100ms, iterations: 5, priority: 0}
  - {name: patient, kind: allreduce, hosts: [h1, h3], bytes: 1MB, compute: 100ms, iterations: 5, priority: 1}
