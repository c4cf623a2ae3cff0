"""Credentials in a job's `env` or `command` reach the script, and nothing that Trainbed shows or saves.

Every one here is made up.
"""

import json
import os
import shutil
import sys

import pytest
from harness import ROOT, job, trainbed, write_experiment
from ruamel.yaml import YAML

from trainbed import report
from trainbed.core.errors import InputError
from trainbed.core.redaction import Redactor
from trainbed.experiment.config.loading import load
from trainbed.hostagent.script.output import RankOutput
from trainbed.report.folder.settings import as_yaml
from trainbed.studies.compare.design import Request, design
from trainbed.studies.sweep.expansion import expand
from trainbed.studies.sweep.grid import Grid

STAR = {"kind": "star", "hosts": 2}
PLAIN = "made-up-value"
SHAPED = "hf_" + "madeup" * 6
RANDOM = "q7Xk2Pz9Lm4Vb8Nc1Rt5Yw3Hd6Fg0Js"
HEX = "0123456789abcdef" * 2 + "01234567"
VARIABLES = """AZURE_STORAGE_PRIMARY_KEY OPENAI_API_KEYS SSHPASS CACHE_AUTH_TOKEN IMAGE_API_KEY INPUT_TOKEN WANDBKEY
    VAULT_SECRET_ID TOKEN_FOR_UPLOADS kaggle_key"""


def experiment(folder, *commands, **keys):
    jobs = [job(name, "command", [0, 1], command=words, **keys) for name, words in zip("ab", commands, strict=False)]
    return write_experiment(folder, topology=STAR, jobs=jobs)


@pytest.mark.parametrize(
    ("secret", "command", "env"),
    [
        (PLAIN, ["echo", "--token", PLAIN], {}),
        (PLAIN, ["echo", f"--hub_token={PLAIN}"], {}),
        (PLAIN, f"echo --api-key '{PLAIN} and more' --steps 2", {}),
        (PLAIN, ["echo", f"logger.wandb.apiKey={PLAIN}"], {}),
        (PLAIN, ["env", f"PGPASSWORD={PLAIN}", "true"], {}),
        (PLAIN, ["sh", "-c", f"export HF_TOKEN={PLAIN}; echo ${{RANK}} --password '{PLAIN}2'"], {}),
        (PLAIN, ["sh", "-c", f"echo -H 'Authorization: Bearer {PLAIN}' -u me:{PLAIN}3"], {}),
        (PLAIN, ["sh", "-c", f"wandb login {PLAIN} && true"], {}),
        (PLAIN, ["echo", "--options", json.dumps({"steps": 2, "secret": PLAIN})], {}),
        (PLAIN, ["echo", f"--data=https://me:{PLAIN}@example.invalid/set"], {}),
        (PLAIN, ["echo", f"https://example.invalid/set?part=1&X-Amz-Signature={PLAIN}&x=2"], {}),
        (PLAIN, ["echo", f"https://{PLAIN}-long@example.invalid/repo.git"], {}),
        (PLAIN, ["echo", PLAIN], {"HF_TOKEN": PLAIN, "COPY": PLAIN}),
        (PLAIN, ["echo"], {"STORE": f"redis://:{PLAIN}@example.invalid:6379/0"}),
        (PLAIN, ["echo"], {"AWS_SECRET_ACCESS_KEY": f"/{PLAIN}", "WANDB_KEY": PLAIN, "DB_PASS": PLAIN}),
        (PLAIN, ["echo", f"{PLAIN} secret"], {"HF_TOKEN": PLAIN, "PASSWORD": "secret"}),
        ("918273", ["echo", "--password", "918273"], {}),
        ("918273", ["echo", "--token", "918273"], {}),
        ("918273645", ["echo"], {"BOT_TOKEN": "918273645"}),
        (PLAIN, ["echo", "--use_auth_token", PLAIN, "--public-api-keys", f"{PLAIN}2", "--dbpass", f"{PLAIN}3"], {}),
        (PLAIN, ["echo", "--access-token", f"/{PLAIN}", "--monitor-token", f"{PLAIN}2"], {"MY_KEY": f"/{PLAIN}3"}),
        ("madeup123456", ["echo", "--bucket-key", "madeup123456"], {}),
        *((PLAIN, ["echo"], {name: PLAIN}) for name in VARIABLES.split()),
        ("p@ss", ["echo", "postgres://me:p@ss/w@example.invalid/db"], {}),
        (SHAPED, ["echo", SHAPED], {}),
        (SHAPED, ["echo"], {"GREETING": SHAPED}),
        (RANDOM, ["echo", "-k", RANDOM], {}),
        (HEX, ["echo"], {"WB": HEX}),
    ],
)
def test_a_saved_experiment_has_no_credential_and_runs_the_same_command(tmp_path, monkeypatch, secret, command, env):
    first = load(experiment(tmp_path, command, env=env))
    saved = tmp_path / "saved.yaml"
    saved.write_text(as_yaml(first.experiment.resolved()))
    assert secret not in saved.read_text() + repr(first.plan) + repr(first.notes)
    for name, value in first.experiment.credentials().items():
        monkeypatch.setenv(name, value)
    again = load(saved)
    before, after = first.plan.jobs[0].command, again.plan.jobs[0].command
    assert after.words == before.words
    assert {name: after.environment[name] for name in env} == env
    assert again.experiment.resolved() == first.experiment.resolved()
    for command in before, after:
        printed = f"{command.words} {json.dumps([command.environment[name] for name in env])}"
        assert secret not in Redactor(command.credentials)(printed)


def test_look_alikes_stay(tmp_path):
    command = f"""echo --max-tokens 512 --max_new_tokens=64 --tokenizer gpt2 --eos-token '</s>' --pad_token EOS
        --num-key-value-heads 8 --key-dim 64 --sort-key length --token-file secrets/token.txt --use-auth-token --fp16
        --token-budget 4096 --passes 3 --keyword spam --author me --revision {HEX} --token '$HF_TOKEN'
        --data-key train --model-key resnet50 --prompt_key question --token-pooling mean --token_mixer attention
        --pass_at_k 1,10 --rng_key 1234567 model.token_embedding=learned data.key=train --class-token cls
        --tokens 10000000 --low-pass hann
        --model meta-llama/Meta-Llama-3-8B-Instruct --init DeepSeek-R1-Distill-Qwen-32B-v2 tcp://h0:29500/a@b
        --run ResNet50ImageNetBaselineLongRun2024 https://example.invalid:8080/a?b=c git@example.invalid:me/repo"""
    env = {"TOKENIZERS_PARALLELISM": "false", "MAX_TOKENS": "512", "HF_TOKEN_PATH": "/data/token", "MONKEY": "patch"}
    env |= {"SSH_AUTH_SOCK": "/run/agent", "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1", "GIT_COMMIT": HEX, "PWD": "/Users/Me"}
    env |= {"TOTAL_TOKENS": "10000000", "PROXY_BYPASS": "localhost"}
    loaded = load(experiment(tmp_path, command, env=env))
    assert loaded.experiment.credentials() == {}
    assert loaded.experiment.resolved() == loaded.experiment.resolved_with_credentials()


def test_two_credentials_of_one_name_stay_apart(tmp_path):
    loaded = load(experiment(tmp_path, ["echo", "--token=made-up-1"], ["echo", "--token=made-up-2"]))
    assert loaded.experiment.credentials() == {"TOKEN": "made-up-1", "TOKEN_2": "made-up-2"}


def test_a_repeat_says_what_is_missing(tmp_path, monkeypatch):
    monkeypatch.delenv("TOKEN", raising=False)
    monkeypatch.setenv("HF_TOKEN", PLAIN)
    file = experiment(tmp_path, ["echo", "--token=${secret:TOKEN}"], env={"HF_TOKEN": "${secret:HF_TOKEN}"})
    with pytest.raises(InputError, match=r"experiment.yaml:\d+: .* lacks TOKEN\. .*export TOKEN="):
        load(file)


@pytest.mark.parametrize(
    "assignment",
    [
        f"jobs.a.command=echo --token {PLAIN} 'open",
        f"jobs.a.command=HF_TOKEN={PLAIN} python train.py",
        f"jobs.a.command=[echo, --token, {PLAIN}",
        f"jobs.a.command=[torchrun, --token, {PLAIN}]",
        f"jobs.a.command.9={PLAIN}",
        f"jobs.a.env=HF_TOKEN={PLAIN}",
        f"jobs.a.env={{HF_TOKEN={PLAIN}}}",
        f"jobs.a.env={{HF_TOKEN:{PLAIN}}}",
        f"jobs.a.env=[HF_TOKEN={PLAIN}]",
        f"jobs.b.env.HF_TOKEN={PLAIN}",
    ],
)
def test_no_error_repeats_a_credential(tmp_path, assignment):
    file = experiment(tmp_path, ["echo"])
    key, _, value = assignment.partition("=")
    for attempt in (lambda: load(file, sets=[assignment]), lambda: expand(file, Grid({key: [value]}))):
        with pytest.raises(InputError) as refusal:
            attempt()
        assert PLAIN not in str(refusal.value)


def test_check_shows_references(tmp_path):
    done = trainbed("check", experiment(tmp_path, f"echo --token {PLAIN}"), "--set", f"jobs.a.env.A={SHAPED}")
    assert "${secret:TOKEN}" in done.stdout and PLAIN not in done.stdout and SHAPED not in done.stdout


def test_varied_credentials_make_distinct_points_that_do_not_show_them(tmp_path):
    file = experiment(tmp_path, ["echo", "--token", "x", "--steps=1"])
    grid = Grid({"jobs.a.command.2": [f"{PLAIN}1", f"{PLAIN}2"], "jobs.a.command.3": ["--steps=2"]})
    points = expand(file, grid)
    assert PLAIN not in repr(points)  # as Dask logs a task that fails
    assert [list(item.cell.values.values()) for item in points] == [[f"*** (value {n})", "--steps=2"] for n in (1, 2)]
    assert [item.point.credentials for item in points] == [(("TOKEN", f"{PLAIN}{n}"),) for n in (1, 2)]


def test_a_job_alone_gets_its_credentials(tmp_path):
    file = experiment(tmp_path, ["echo", "--token=made-up-1"], ["echo", "--token=made-up-2"])
    (trial,) = design(file, Request(["dctcp"], repeats=1)).values()
    assert trial.alone["b"].credentials == (("TOKEN", "made-up-2"),)


def test_a_log_loses_a_credential_that_arrives_in_pieces(tmp_path):
    output = RankOutput(tmp_path / "log", tmp_path / "pipe", Redactor([PLAIN, "it's", "1234"]))
    output.start()
    with open(output.pipe, "wb", buffering=0) as pipe:
        for byte in PLAIN.encode() + b" \xff ['\"it\\'s'] loss 0.1234 pin 1234\n":
            pipe.write(bytes([byte]))
        pipe.write(PLAIN.encode() * 30_000)
    output.await_end()
    assert (tmp_path / "log").read_bytes() == b"*** \xff ['\"***'] loss 0.1234 pin ***\n" + b"***" * 30_000


def test_a_failed_profile_does_not_repeat_what_the_script_printed(tmp_path):
    script = "import os, sys; sys.exit(f'{sys.argv} {os.environ[\"MY_API_KEY\"]}')"
    words = sys.executable, "-c", script, "--token", PLAIN
    done = trainbed("profile", "--ranks", 2, "--", *words, cwd=tmp_path, env=os.environ | {"MY_API_KEY": "made-up-2"})
    assert "['-c', '--token', '***'] ***" in done.stderr and "made-up" not in done.stderr


def test_an_old_profile_is_saved_without_its_credential_and_still_matches(tmp_path):
    marks = [{"compute": "1ms", "then": "optimizer"}]
    profile = {"format": 1, "kind": "script", "device": "a GPU", "iterations": 3, "ranks": [marks, marks]}
    (tmp_path / "p.json").write_text(json.dumps(profile | {"command": ["echo", "--token", PLAIN]}))
    file = experiment(tmp_path, ["echo", "--token", "made-up-anew"], profile="p.json")
    (item,) = expand(file, Grid())
    assert "made-up" not in repr(item.point.files)
    assert not any("another command" in note for note in load(file).notes)


@pytest.mark.parametrize("kind", ["run", "sweep", "compare"])
def test_the_page_of_an_old_folder_has_no_credential(tmp_path, capsys, kind):
    folder = shutil.copytree(ROOT / "tests/released/0.1.0" / kind, tmp_path / kind)
    password = "made-up<&'\">"
    keys = {"kind": "command", "command": ["python", "a.py", f"--token={PLAIN}"], "env": {"PASSWORD": password}}
    for file in folder.rglob("experiment.yaml"):
        settings = YAML(typ="safe", pure=True).load(file)
        settings["jobs"][0] |= keys
        file.write_text(as_yaml(settings))
        summary = json.loads(file.with_name("summary.json").read_text())
        file.with_name("summary.json").write_text(json.dumps(summary | {"notes": [f"It said {password}."]}))
        file.with_name("report.html").write_text(f"The old page has {PLAIN}.")
    report(folder)
    assert "experiment.yaml files in" in capsys.readouterr().err
    pages = [page.read_text() for page in folder.rglob("report.html")]
    assert pages and all("${secret:TOKEN}" in page and "made-up" not in page for page in pages)
