# GraphSAGE really trains: its features and gradients cross these links. Another placement changes its times,
# but not its weights. Try:  --set jobs.sage.planner=distdgl
version: 1
topology: {kind: star, hosts: 3, rate: 1Gbit/s}
hosts:
  h2: {rate: 200Mbit/s}
jobs:
  - name: sage
    kind: gnn
    hosts: [h0, h1, h2]
    graph: {nodes: 4000, features: 32}    # synthetic; or your own, as in cora.npz
    workers: 2
    batch: 128
    train: true
    iterations: 20
