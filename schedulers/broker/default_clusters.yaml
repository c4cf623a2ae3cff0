# The clusters of `trainbed broker` without --clusters. Every figure is assumed: prices are in dollars a GPU-hour, of
# the order of cloud list prices. Two clusters are cheaper for a part of each day.
restart: 30s
data: {region: us-east}
transfer: {rate: 5Gbit/s, price: 0.02}
clusters:
  - name: virginia
    region: us-east
    gpus:
      - {type: A100, count: 32, price: 4.10}
      - {type: V100, count: 32, price: 3.06}
  - name: ohio
    region: us-east
    gpus:
      - {type: V100, count: 32, price: 2.48}
      - {type: T4, count: 32, per_node: 4, price: 0.53}
  - name: oregon
    region: us-west
    gpus:
      - {type: H100, count: 16, price: 9.80}
      - {type: A100, count: 32, price: 3.67}
  - name: iowa
    region: us-central
    gpus:
      - {type: A100, count: 32, price: {from: {0h: 3.40, 12h: 1.80, 20h: 3.40}, repeat: 24h}}
  - name: dublin
    region: eu-west
    gpus:
      - {type: A100, count: 32, price: 4.40}
      - {type: T4, count: 32, per_node: 4, price: 0.59}
  - name: stockholm
    region: eu-north
    gpus:
      - {type: V100, count: 32, price: {from: {0h: 2.20, 6h: 1.10, 14h: 2.20}, repeat: 24h}}
  - name: tokyo
    region: ap-northeast
    transfer: {rate: 2Gbit/s, price: 0.08}
    gpus:
      - {type: H100, count: 16, price: 11.50}
  - name: mumbai
    region: ap-south
    transfer: {rate: 2Gbit/s, price: 0.08}
    gpus:
      - {type: A100, count: 32, price: 2.90}
