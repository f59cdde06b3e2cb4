"""Run by torchrun: each process checks its gradient against one process's, then pre-trains with the other."""

import contextlib
import sys
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional as F
from transformers import TrainerCallback

from cmc_eval.cmc.pretraining.loss import gather_across_processes, in_batch_loss
from cmc_eval.core.runtime.processes import Processes
from tests.pretraining.tiny_runs import Interrupt, tiny_run


def check_gradient():
    torch.manual_seed(0)
    inputs, network = torch.randn(8, 2, 5), nn.Linear(5, 4)
    whole = in_batch_loss(F.normalize(network(inputs), dim=-1), [(0, 1)], 0.1)
    (expected,) = torch.autograd.grad(whole, network.weight)
    shared = nn.parallel.DistributedDataParallel(network)
    own = F.normalize(shared(inputs.chunk(2)[Processes.current().rank]), dim=-1)
    loss = in_batch_loss(gather_across_processes(own), [(0, 1)], 0.1)
    loss.backward()
    torch.testing.assert_close(loss, whole)
    torch.testing.assert_close(network.weight.grad, expected)


class KeepParameters(TrainerCallback):
    def on_train_end(self, args, state, control, model, **unused):
        torch.save(
            nn.utils.parameters_to_vector(model.parameters()), f"{args.output_dir}.{Processes.current().rank}.pt"
        )


if __name__ == "__main__":
    out = Path(sys.argv[1])
    tiny_run(out / "batch", log_every=1, temperature=100, callbacks=[KeepParameters()])
    check_gradient()
    tiny_run(out / "unbroken", negatives="bank", log_every=2, probe_every=4)
    with contextlib.suppress(KeyboardInterrupt):
        tiny_run(out / "resumed", negatives="bank", save_every=4, callbacks=[Interrupt(5)])
    tiny_run(out / "resumed", negatives="bank", resume=True)
