import pytest

from tests.workspaces.helpers import create, outputs, session_results, write
from verl_agentic import CallError


def view(path, **more):
    return {"command": "view", "path": path, **more}


def replace(path, old, new):
    return {"command": "str_replace", "path": path, "old_str": old, "new_str": new}


def insert(path, line, text):
    return {"command": "insert", "path": path, "insert_line": line, "new_str": text}


def test_it_edits_the_files_that_the_shell_sees():
    steps = [create("new/a", "one\ntwo"), replace("/workspace/new/a", "one", "1"), insert("new/a", 2, "three")]
    *_, changed, shown, listed, shell = outputs(
        *steps, view("new/a", view_range=[2, -1]), view("."), "echo 4 >> new/a; touch new/b; cat new/a", files={"z": ""}
    )
    assert changed == "Changed new/a:\n1\t1\n2\ttwo\n3\tthree"
    assert (shown, listed, shell) == ("2\ttwo\n3\tthree", "new/\nz", "1\ntwo\nthree\n4")


def test_other_bytes_line_ends_and_the_mode_are_kept():
    steps = [r"printf 'a\r\nb\r\n\351\r\n' > f; chmod 755 f", replace("f", "a\nb", "x\ny"), insert("f", 0, "top")]
    assert outputs(*steps, r"[ -x f ] && printf 'top\r\nx\r\ny\r\n\351\r\n' | cmp - f && echo same")[-1] == "same"


def test_a_mistake_is_explained_and_changes_nothing():
    mistakes = {
        "more than once": replace("a", "aa", "b"),
        "does not have": replace("a", "z", "b"),
        "from 0 to 1": insert("a", 5, "b"),
        "No such file": view("b"),
        "within the file's 1 lines": view("a", view_range=[3, 4]),
        "needs file_text": {"command": "create", "path": "a"},
        "Not a directory": create("a/b", ""),
        "Is a directory": create(".", ""),
        "too long": create("x" * 300, ""),
        "not text": view("binary"),
    }
    *results, after = session_results(*mistakes.values(), "cat a", files={"a": "aaa", "binary": "\0"})
    for words, result in zip(mistakes, results, strict=True):
        assert result.status == "error" and words in result.text and "verl-agentic" not in result.text
    assert after.text == "aaa"
    with pytest.raises(CallError, match="command"):
        session_results({"command": "undo", "path": "a"})


def test_links_are_followed_as_the_model_sees_them(tmp_path):
    write(tmp_path, {"secret": "s3cret"})
    links = f"ln -s {tmp_path} host; ln -s /etc/passwd out; ln -s loop loop; ln -s /workspace/a in; mkfifo pipe"
    paths = ["host/secret", "out", "loop", "pipe", "../" * 20 + "etc/passwd"]
    _, *refused, _, inside = session_results(
        links, *map(view, paths), create("host/secret", "changed"), view("in"), files={"a": "mine"}
    )
    assert [result.status for result in refused] == ["error"] * len(paths)
    assert (tmp_path / "secret").read_text() == "s3cret" and inside.text == "1\tmine"
