# trainbed broker jobs.csv --clusters clusters.yaml --policy all --budget 100,300,none
# The prices are made up.
restart: 30s
data: {region: us-east}
transfer: {rate: 5Gbit/s, price: 0.02}
clusters:
  - name: home
    region: us-east
    gpus:
      - {type: V100, count: 16, price: 2.50}
  - name: nights
    region: eu-north
    gpus:
      - {type: V100, count: 16, price: {from: {0h: 2.20, 6h: 1.10, 14h: 2.20}, repeat: 24h}}
  - name: spot
    region: us-west
    transfer: {rate: 2Gbit/s}
    gpus:
      - {type: A100, count: 8, price: {table: prices.csv}}
      - {type: T4, count: 16, per_node: 4, price: {table: prices.csv}}
