import socket


def test_a_bad_config_exits_2_with_its_mistakes_and_makes_nothing(shepherd, tmp_path):
    (tmp_path / "bad.yaml").write_text("pools:\n  cpu: {type: bare, memroy: 1GiB}\n")
    done = shepherd("serve", "-c", "bad.yaml")
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr == "Error: bad.yaml: pools.cpu.memroy: unknown key; did you mean `memory`?\n"
    assert [path.name for path in tmp_path.iterdir()] == ["bad.yaml"]


def test_a_taken_port_exits_2_with_one_line(shepherd, tmp_path):
    (tmp_path / "models").mkdir()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        done = shepherd("serve", "--port", str(port))
    (line,) = done.stderr.splitlines()
    assert done.returncode == 2
    assert line.startswith(f"Error: Cannot listen on 127.0.0.1:{port}: ")
