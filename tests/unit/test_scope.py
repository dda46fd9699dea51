"""Which names a cell needs from the notebook."""

import ast

import pytest

from jupyter_mltrain.capture.scope import analyse


@pytest.mark.parametrize(
    ("code", "required", "optional"),
    [
        ("a = 1; a + b", "b", ""),
        ("a = a + 1", "a", ""),
        ("a += 1", "a", ""),
        ("del a", "a", ""),
        ("a = 1; a.b = c[d]", "c d", ""),
        ("import a.b, c as d; from e import f; a, d, f", "", ""),
        ("[i * j for i in k]; i", "i j k", ""),
        ("(n := a); n", "a", "n"),
        ("if a:\n b = 1\nb", "a", "b"),
        ("if a:\n b = 1\nelse:\n b = 2\nb", "a", ""),
        ("for i in a:\n if i: last\n last = i", "a", "last"),
        ("for i in a:\n total += i", "a total", ""),
        ("while a:\n b = 1\n break\nb", "a", "b"),
        ("with a as (b, c): b + c", "a", ""),
        ("try:\n a\nexcept NameError:\n a = 1", "NameError", "a"),
        ("try:\n b = a\nexcept E as e:\n b = e\nb", "E a", ""),
        ("match a:\n case [b, *c] if d: b + c\n case P(x=e): e", "P a d", ""),
        ("def f(p, q=a): return p + q + b", "a b", ""),
        ("def f(): return model\nmodel = 1\nf()", "", ""),
        ("def f(): return model\nf()\nmodel = 1", "", "model"),
        ("def f():\n global g\n g = 1\nf(); g", "", "g"),
        ("def f():\n v = 1\n return lambda: v + w", "w", ""),
        ("@d\nclass C(B):\n x = y\n z = x\n def m(self): return x", "B d x y", ""),
        ("from m import *\nanything", "", "anything"),
        ("await a", "a", ""),
        ("f'{a:{b}}'", "a b", ""),
        ("get_ipython().run_line_magic('time', 'b = a'); b", "a get_ipython", ""),
        ("get_ipython().system('ls {a} $b c')", "get_ipython", "a b"),
        ("frame.query('size > @least')", "frame", "least"),
        ("eval('a + 1')", "eval", "a"),
        ("frame.eval('size * @k')", "frame", "k"),
        ("model.eval(); open('~/data', 'r')", "model open", ""),
        ("smf.ols('y ~ f(x)')", "smf", "f x y"),
        ("db.sql('SELECT n FROM a x, b JOIN c ON k')", "db", "a b c"),
        ("log('copied from disk')", "log", ""),
    ],
)
def test_needs(code, required, optional):
    usage = analyse(ast.parse(code))
    ordinary = {name for name in usage.needs if not name.startswith("__")}
    assert sorted(ordinary & usage.required.keys()) == required.split()
    assert sorted(ordinary - usage.required.keys()) == optional.split()
