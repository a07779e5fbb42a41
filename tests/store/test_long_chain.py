import sys


def test_a_chain_of_assets_may_be_longer_than_pythons_stack(project):
    length = 2 * sys.getrecursionlimit()
    chain = "".join(f"  a{n}: {{path: $a{n - 1}}}\n" for n in range(1, length))
    test = f"tests:\n  reads: {{command: [grep, found, $a{length - 1}]}}"
    project.write("matrix.yaml", f"assets:\n  a0: {{path: data.txt}}\n{chain}{test}")
    project.write("data.txt", "found")
    assert project.pytest().outcomes == {"reads": "passed"}
