"""What each kind of task computes in an iteration: from the messages that reached it to those that it sends."""

from collections.abc import Callable, Mapping
from functools import reduce

import numpy as np

from trainbed.hostagent.gnn.model import Adam, loss_and_gradients
from trainbed.workloads.gnn.dataset import Sample
from trainbed.workloads.gnn.job import TrainingGnn
from trainbed.workloads.gnn.messages import Bytes, pack_batch, pack_features, unpack_batch
from trainbed.workloads.gnn.tasks import Role
from trainbed.workloads.gnn.training import TrainingOutputs

Take = Callable[[int, int], Bytes]  # hands over, once, what came from that rank in that iteration


class Task:
    def __init__(self, job: TrainingGnn, rank: int, outputs: TrainingOutputs) -> None:
        self._job, self._rank, self._outputs = job, rank, outputs
        self._training, self._tasks = job.training, job.sizes.tasks
        self._number = self._tasks.number(rank)

    def work(self, iteration: int, take: Take) -> Mapping[int, Bytes]:
        """Returns a message for each rank that it sends to."""
        raise NotImplementedError

    def _sample(self, sampler: int, iteration: int) -> Sample:
        """A shell can run more iterations than were measured. They go through the batches again, as the sizes do."""
        training, turn = self._training, iteration % len(self._job.sizes.batches[sampler])
        return training.dataset.sample(self._tasks, training.sage, training.seed, sampler, turn)


class _Store(Task):
    def work(self, iteration: int, take: Take) -> Mapping[int, Bytes]:
        return {
            sampler: pack_features(self._training.dataset, self._sample(number, iteration), self._number)
            for number, sampler in enumerate(self._tasks.ranks(Role.SAMPLER))
        }


class _Sampler(Task):
    def work(self, iteration: int, take: Take) -> Mapping[int, Bytes]:
        worker = self._tasks.ranks(Role.WORKER)[self._number // self._tasks.samplers_a_worker]
        arrived = [take(store, iteration) for store in self._tasks.ranks(Role.STORE)]
        return {worker: pack_batch(self._training.dataset, self._sample(self._number, iteration), arrived)}


class _Worker(Task):
    def work(self, iteration: int, take: Take) -> Mapping[int, Bytes]:
        servers = self._tasks.ranks(Role.SERVER)
        if iteration:
            weights = np.concatenate([take(server, iteration - 1) for server in servers]).view(np.float32)
        else:
            weights = self._training.first_weights()
        batches = [unpack_batch(take(sampler, iteration)) for sampler in self._tasks.samplers_of(self._rank)]
        loss, gradients = loss_and_gradients(self._training, weights, batches)
        with open(self._outputs.losses(self._number), "ab") as file:
            file.write(np.float32(loss).tobytes())
        shards = map(self._job.sizes.shard, range(len(servers)))
        return {rank: gradients[s.start : s.stop].view(np.uint8) for rank, s in zip(servers, shards, strict=True)}


class _Server(Task):
    def __init__(self, job: TrainingGnn, rank: int, outputs: TrainingOutputs) -> None:
        super().__init__(job, rank, outputs)
        shard = job.sizes.shard(self._number)
        self._adam = Adam(job.training.first_weights()[shard.start : shard.stop], job.training.learning_rate)

    def work(self, iteration: int, take: Take) -> Mapping[int, Bytes]:
        workers = self._tasks.ranks(Role.WORKER)
        with np.errstate(all="ignore"):  # the summary tells of a run that diverges
            # In the workers' order, and never in that of arrival, which would change the rounding.
            total = reduce(np.add, (take(worker, iteration).view(np.float32) for worker in workers))
        weights = self._adam.step(total / np.float32(len(workers)))
        if iteration + 1 == self._job.iterations:
            self._outputs.shard(self._number).write_bytes(weights.tobytes())
        return dict.fromkeys(workers, weights.view(np.uint8))


def make_task(job: TrainingGnn, rank: int, outputs: TrainingOutputs) -> Task:
    kinds = {Role.STORE: _Store, Role.SAMPLER: _Sampler, Role.WORKER: _Worker, Role.SERVER: _Server}
    return kinds[job.sizes.tasks.roles[rank]](job, rank, outputs)
