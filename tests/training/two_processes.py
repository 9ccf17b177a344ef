"""What each of two processes runs for test_processes.py: commands, with a record of what this process did."""

import gc
import json
import os
import sys
from pathlib import Path

import torch
from accelerate import Accelerator
from huggingface_hub import close_session
from torch.optim.optimizer import register_optimizer_step_pre_hook

from soup_hub.cli import main

folder, commands = Path(sys.argv[1]), json.loads(sys.argv[2])
state = Accelerator().state
seen, report = {}, {"processes": state.num_processes}


def on_event(event, arguments):
    if event == "socket.connect":
        seen["connections"] += 1
    writes = event == "os.mkdir" or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR))
    if writes and str(arguments[0]).startswith(str(folder / "outputs")):
        seen["writes"] += 1


def on_forward(module, inputs, output):
    if isinstance(module, torch.nn.Linear) and not module.training:
        seen["scored"].append(len(output))


def on_step(optimizer, *_):
    if name == "error-in-second" and not state.is_main_process:
        raise OSError("The second process lost its disk.")
    seen["rates"].append(optimizer.param_groups[0]["lr"])
    seen["weights"].append(float(optimizer.param_groups[0]["params"][0].detach().sum()))


sys.addaudithook(on_event)
torch.nn.modules.module.register_module_forward_hook(on_forward)
register_optimizer_step_pre_hook(on_step)
for name, command in commands.items():
    seen = report[name] = {"connections": 0, "writes": 0, "scored": [], "rates": [], "weights": []}
    close_session()  # a connection that the last command left open would not be counted
    gc.freeze()  # or each command's last collection would walk through torch
    with (folder / f"{name}-{state.process_index}.txt").open("w", buffering=1) as sys.stdout:
        sys.stderr = sys.stdout
        try:
            main(command)
        except SystemExit as stop:
            seen["code"] = stop.code
        finally:
            sys.stderr = sys.__stderr__
    sys.stdout = sys.__stdout__
    (folder / f"report-{state.process_index}.json").write_text(json.dumps(report))
sys.exit(seen["code"])
