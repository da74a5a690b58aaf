"""Needs NVRTC 13 and the program, as tools/test leaves them."""

import json
import subprocess
import sys
import unittest
from pathlib import Path
from typing import Any

from .machine_code import Instructions, basic_blocks, weigh

COUNT = Path(__file__).parents[1] / "count.py"


def count(*arguments: str) -> dict[str, Any]:
    return json.loads(subprocess.check_output([sys.executable, str(COUNT), "--json", *arguments]))


class Counting(unittest.TestCase):
    def test_attention_has_the_counts_worked_out_by_hand(self) -> None:
        # One set of 128 tokens, with one head of 32 values.
        (launch,) = count("attention.forward:32x1x1:1", "--points=127")["launches"]
        self.assertEqual(launch["tensor"], 2 * 128 * 128 * 32 / (16 * 8 * 16))
        self.assertEqual(launch["written"], 128 * (32 * 2 + 4))
        # The plan and the exponentials of the softmax's corrections come on top.
        self.assertIn(launch["read"] - 128 * 3 * 32 * 2, range(1, 256))
        self.assertTrue(0 < launch["special"] - 128 * 128 / 32 < 128, launch)
        self.assertEqual((launch["idle"], launch["weights_read"]), (0, 0))

    def test_weights_are_counted_apart_and_spare_blocks_as_idle(self) -> None:
        (launch,) = count("linear.forward:32x1x1:1", "--points=15")["launches"]
        self.assertIn(launch["read"] - 16 * 32 * 4, range(1, 256))
        self.assertEqual(launch["weights_read"], 96 * 32 * 2 + (96 + 2 * 32) * 4)
        self.assertEqual(launch["blocks"] - launch["idle"], 1)

    def test_a_loop_that_ptxas_unrolls_counts_once(self) -> None:
        ptx = ["mov.b32 %r1, 0;", "fma.rn.f32 %f1, %f1, %f2, %f3;", "ex2.approx.f32 %f1, %f1;", "ret;"]
        body = [
            '//## File "", line 2',
            "/*10*/ FFMA R1, R1, R2, R3 ;",
            '//## File "", line 3',
            "/*20*/ MUFU.EX2 R1, R1 ;",
        ]
        listing = ['//## File "", line 1', "/*00*/ MOV R1, RZ ;", ".L_x_0:", *body, *body]
        listing += ["$__internal_0_$__cuda_sm20_div:", "/*30*/ MUFU.RCP R1, R1 ;"]
        counted = weigh(basic_blocks("\n".join(listing)), ptx, [[1, 1], [2, 10], [4, 1]])
        self.assertEqual(counted, Instructions(tensor=0, special=10, other=11))
