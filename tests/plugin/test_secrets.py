"""Secrets reach no output, and what is no secret stays readable."""

import pytest

from pytest_model_matrix.display import is_secret_name, mask, notice_secrets

MATRIX = """
    options: {password: none, login: none, cache_key: 1, hub: {env: HUB_TOKEN}}
    assets:
      basic: {url: "http://me:$login@127.0.0.1:1/x", md5: d41d8cd98f00b204e9800998ecf8427f}
      headed:
        url: http://127.0.0.1:1/x
        md5: d41d8cd98f00b204e9800998ecf8427f
        headers: {X-Pass: "${env.PLAIN}"}
      built: {command: [sh, -c, 'echo $password; touch $out/file']}
    tests:
      prints:
        command: [sh, -c, 'env; echo $password $login 1 of 1; exit 1', $built]
        env: {DB_PASSWORD: "${env.OTHER}"}
        fail_regex: hush-define
      passes: {command: [echo, $hub], pass_regex: hush-option}
"""
FLAGS = ("-D", "password=hush-define", "-D", "login=hush/url")
ENV = {
    "HUB_TOKEN": "hush-option",
    "PLAIN": "hush-header",
    "OTHER": "hush-renamed",
    "REMOTE": "https://hush-token-in-place-of-a-user@example.org/x",
    "A_KEY": "hush-one\nhush-two",
}


def test_no_output_or_file_holds_a_secret(project):
    project.write("matrix.yaml", MATRIX)
    run = project.harness("run", "-V", *FLAGS, "--html=r.html", "--output-junit=r.xml", env=ENV)
    assert run.outcomes == {"prints": "failed", "passes": "passed"}
    assert "1 of 1" in run.tests["prints"]["output"]
    texts = {"run": run.out, "json": str(run.report)}
    texts["list"] = project.harness("list", "--json", *FLAGS, env=ENV).out
    texts["show"] = project.harness("show", "prints", *FLAGS, env=ENV).out
    files = [it for it in project.path.rglob("*") if it.is_file() and it.name != "matrix.yaml"]
    texts |= {str(file): file.read_text(errors="replace") for file in files}
    assert "echo *** ***" in texts["show"]
    assert [name for name, text in texts.items() if "hush-" in text or "hush/" in text] == []


def test_a_short_secret_is_masked_without_ruining_other_words():
    for name, value in {"ZIP_KEY": "9", "ZAP_KEY": "zork", "ZOP_KEY": "Zq7x"}.items():
        notice_secrets(name, value)
    text = "ZIP_KEY=9, 9 zorks, \x1b[1mzork and aZq7xb"
    assert mask(text) == "ZIP_KEY=***, 9 zorks, \x1b[1m*** and a***b"


@pytest.mark.parametrize("name", ["HF_TOKEN", "apiKey", "PGPASSWORD", "AWS_SECRET_ACCESS_KEY", "x-api-key"])
def test_names_that_say_secret(name):
    assert is_secret_name(name)


def test_plural_joined_and_short_names_say_secret_too():
    names = [
        "PASSWORDS",
        "API_KEYS",
        "AUTH_TOKENS",
        "SECRETKEYBASE",
        "OPENAIKEY",
        "DB_PASS",
        "MYSQL_PWD",
        "SSHPASS",
        "GH_PAT",
    ]
    assert list(filter(is_secret_name, [*names, "PWD", "BYPASS", "fusion_pass"])) == names


@pytest.mark.parametrize("name", ["tokenizer", "TOKENIZERS_PARALLELISM", "max_tokens", "KEYBOARD", "monkey"])
def test_names_that_only_look_so(name):
    assert not is_secret_name(name)
