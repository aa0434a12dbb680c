"""Small repositories in three languages. Each slowly counts the pairs of numbers that add up to a target."""

import subprocess
import sys

from helpers import write_files

from upslope.envs import fileset

SLOW = '''from pairs.sums import total


def count(numbers, target):
    """How many pairs add up to the target."""
    found = 0
    for i in range(len(numbers)):
        for j in range(i):
            found += total(numbers[i], numbers[j]) == target
    return found


def unused():
    return "kept"
'''
FAST = """def count(numbers, target):
    seen, found = {}, 0
    for x in numbers:
        found += seen.get(target - x, 0)
        seen[x] = seen.get(x, 0) + 1
    return found
"""
PYTHON = {
    ".gitignore": ".venv\n__pycache__\n*.secret\n",
    "src/pairs/__init__.py": "",
    "src/pairs/counting.py": SLOW,
    "src/pairs/sums.py": "def total(a, b):\n    return a + b\n",
    "test_pairs.py": "import unittest\nfrom pairs.counting import count\n\nclass T(unittest.TestCase):\n"
    "    def test(self):\n        self.assertEqual(count([1, 2, 3, 2], 4), 2)\n",
    "bench.py": "import os, random\nfrom pairs.counting import count\n"
    "print(count(random.Random(int(os.environ.get('UPSLOPE_SEED', 0))).choices(range(50), k=1200), 50))\n",
}
C = {
    "Makefile": "all: bench check\nbench check: %: %.o count.o\n\t$(CC) -o $@ $^\n",
    "count.c": "#include <stdlib.h>\n\nlong count(int *a, int n, int target) {\n    long found = 0;\n"
    "    for (int i = 0; i < n; i++)\n        for (int j = 0; j < i; j++) found += a[i] + a[j] == target;\n"
    "    return found;\n}\n",
    "check.c": "long count(int *, int, int);\nint main() { int a[] = {1, 2, 3, 2}; return count(a, 4, 4) != 2; }\n",
    "bench.c": "#include <stdio.h>\nlong count(int *, int, int);\nint a[6000];\n"
    'int main() { for (int i = 0; i < 6000; i++) a[i] = i * 7 % 50; printf("%ld", count(a, 6000, 50)); }\n',
}
FAST_C = """long count(int *a, int n, int target) {
    long found = 0, seen[100] = {0};
    for (int i = 0; i < n; i++) { if (target >= a[i]) found += seen[target - a[i]]; seen[a[i]]++; }
    return found;
}
"""
RUST = {
    ".gitignore": "target\n",
    "Cargo.toml": '[package]\nname = "pairs"\nversion = "0.1.0"\nedition = "2021"\n[lib]\ndoctest = false\n',
    "src/lib.rs": "pub fn count(a: &[usize], target: usize) -> usize {\n"
    "    (0..a.len()).map(|i| (0..i).filter(|&j| a[i] + a[j] == target).count()).sum()\n}\n\n"
    "#[cfg(test)]\nmod tests {\n    #[test]\n    fn small() {\n"
    "        assert_eq!(super::count(&[1, 2, 3, 2], 4), 2);\n    }\n}\n",
    "src/main.rs": "fn main() {\n    let a: Vec<usize> = (0..12000).map(|i| i * 7 % 50).collect();\n"
    '    println!("{}", pairs::count(&a, 50));\n}\n',
}
FAST_RUST = """pub fn count(a: &[usize], target: usize) -> usize {
    let (mut seen, mut found) = ([0; 100], 0);
    for &x in a { if target >= x { found += seen[target - x]; } seen[x] += 1; }
    found
}
"""
PYTHON_FLAGS = ["--edit", "src/**/*.py", "--test", "python -m unittest -q", "--time", "python bench.py"]


def make_repository(folder, files):
    write_files(folder, files)
    for command in (["init", "-q"], ["add", "."]):
        subprocess.run(["git", *command], cwd=folder, check=True)
    return folder


def python_repository(folder, **changed):
    """It has a virtual environment of its own, in which it is installed as editable."""
    make_repository(folder, PYTHON | changed)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder / ".venv"], check=True)
    (next(folder.glob(".venv/lib/*/site-packages")) / "pairs.pth").write_text(f"{folder / 'src'}\n")
    return folder


def changed(task, path, old, new):
    assert old in task.files[path]
    return fileset.source_of(task, task.files | {path: task.files[path].replace(old, new)})


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and not path.is_symlink()}
