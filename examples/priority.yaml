# Two jobs meet on one link, and `a` goes first. Compare with:  --scheme dctcp
version: 1
topology: {kind: dumbbell, hosts: 4, rate: 10Gbit/s, delay: 10us, mtu: 9000}
scheme: priority
jobs:
  - {name: a, kind: allreduce, hosts: [h0, h2], bytes: 20MB, compute: 20ms, iterations: 8, priority: 0}
  - {name: b, kind: allreduce, hosts: [h1, h3], bytes: 20MB, compute: 20ms, iterations: 8, priority: 1}
