"""What people write programs in: type checkers, and notebooks."""

import json
import subprocess
import sys

TYPED = """
import tensorflow as tf
import tensorflow.compat.v1 as v1
from tensorflow.keras.layers import Dense

reveal_type(tf.nn.relu(tf.constant([1.0]) * 2))
reveal_type(tf.data.Dataset.range(3))
print(tf.RaggedTensor, tf.io.gfile.exists("a"), tf.keras.optimizers.Adam, v1.placeholder, Dense)
tf.reduce_sum([1.0], axes=0)
"""

CELLS = [
    "import tensorflow as tf\n%precision 3",
    """%time start = 27
@tf.function
def collatz(n):
    steps = 0
    while n != 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += 1
    return steps
!echo from the shell""",
    "print('steps', int(collatz(tf.constant(start))))",
    """@tf.function
def collatz(n):
    if n > 0:
        n = -n
    return n""",
    "print('again', int(collatz(tf.constant(start))))",
]


def test_a_type_checker_finds_our_names(tmp_path):
    (tmp_path / "program.py").write_text(TYPED)
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", "program.py"]
    lines = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout.splitlines()
    assert "Tensor" in lines[0] and "Dataset" in lines[1]
    (error,) = (line for line in lines if "error:" in line)
    assert 'Unexpected keyword argument "axes"' in error


def test_autograph_reads_a_notebooks_cells(tmp_path):
    cells = [
        {
            "cell_type": "code",
            "id": str(at),
            "metadata": {},
            "outputs": [],
            "execution_count": None,
            "source": text,
        }
        for at, text in enumerate(CELLS)
    ]
    notebook = {"nbformat": 4, "nbformat_minor": 5, "metadata": {}, "cells": cells}
    (tmp_path / "notes.ipynb").write_text(json.dumps(notebook))
    command = [sys.executable, "-m", "IPython", f"--ipython-dir={tmp_path}", "-c", "%run notes.ipynb"]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    assert "steps 111" in output and "again -27" in output, output
