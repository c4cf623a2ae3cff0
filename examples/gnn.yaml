# GraphSAGE on four hosts, two of which have slow links. Try:
#   trainbed compare gnn.yaml --schemes distdgl,dgtp --repeats 2
version: 1
topology: {kind: star, hosts: 4, rate: 5Gbit/s}
hosts:
  h2: {rate: 1Gbit/s}
  h3: {rate: 1Gbit/s, gpu: T4}
jobs:
  - name: sage
    kind: gnn
    hosts: [h0, h1, h2, h3]
    graph: ogbn-products    # a profile of its sizes; or your own, as in cora.npz
    workers: 4
    batch: 128
    planner: dgtp
    iterations: 8
