# A network from a table of links: three switches in a triangle, with two cables on one side.
# `trainbed check examples/own-network.yaml` draws it.
version: 1
topology:
  kind: file
  path: own-network.csv
  rate: 25Gbit/s        # for the links that the table leaves blank
  delay: 2us
jobs:
  - {name: a, kind: allreduce, hosts: [gpu-a, gpu-c], bytes: 8MB, compute: 5ms, iterations: 4}
  - {name: b, kind: allreduce, hosts: [gpu-b, gpu-d], bytes: 8MB, compute: 5ms, iterations: 4}
