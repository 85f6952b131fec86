"""Seeded inputs for the parsers: samples that are mutated, and texts that are grown from a grammar."""

import gzip
import random
import re
from pathlib import Path

import butfor as bf
from butfor.api.cli import meaning, syntax

NETWORKS = sorted((Path(__file__).parents[1] / "io" / "networks" / "files").iterdir())
GRAPHS = [
    'z -> x -> y; x <-> y\n{a, "b c"} -> x  # why\nu [hidden]; u -> {x y}; y <- w [cut]',
    'dag G { bb="0,0,1,1" u [latent,pos="1,2"] x [exposure] u -> { x y }  x -> y  x <-> y /* so */ }',
    'strict digraph "g" { node [shape=box]; subgraph s { a:n -> b, c } -> d [dir=both, label=<<b>x</b>>]; é -> a }',
    'digraph { 0 [label="a\\n" + "b"]; 1 [label=<c<br/>d>]; 0 -> 1 [arrowhead=none, dir=both, style="bold,dashed"] }',
]
QUESTIONS = [
    "P(wet | do(hose=on), rain=light)",
    'P(wet="yes", n >= 1 | v[0] < -1.5e0, do(n=n+1, v[1]=2*(x-1)))',
    "E[(x + 2) / 3 * -v[1] | x = 0.5, do(x = 2), wet != no]",
    "P(n, wet | rain)",
]
ODD = [
    *"\"'\\/*%#;,|(){}[]<>=&-+.:\0\n\r\t \x0c\x85\u2028\ufeff\u202eé²٣→",
    *("-1", "0", "1e999", "1e-999", "nan", "inf", "0x1", "1_0", "9" * 30, "9" * 5000, "9**9**9", "/*", "//", '""'),
    *("default", "table", "property", "class ", "node", "&amp;", "&e;", "&#0;", "<![CDATA[", "<!--", "do(", "True"),
    *("instance ", "@imposs", "#1", "functable", "levels", "numstates", "odot", "@->"),
]
ENCODINGS = ["utf-8-sig", "utf-16", "utf-16-be", "utf-32", "latin-1", "cp037", "utf-7", "shift_jis"]
RULES = {
    "question": ["P(@claims@story)", "E(@sum@story)", "P[@claims@story]"],
    "claims": ["@claim", "@claim", "@claim, @claims"],
    "claim": ["@name", "@name @sign @value", "@name = @value", "@sum @sign @sum"],
    "story": ["", " | @terms", " | @terms"],
    "terms": ["@term", "@term, @terms"],
    "term": ["@claim", "do(@name=@value)", "do(@name=@value, @name=@value)"],
    "sum": ["@name", "@name", "@number", "-@sum", "(@sum)", "@sum @operator @sum"],
    "name": ["x", "n", "wet", "rain", "hose", "v", "v[@index]", "v[0, 0]", "x[0]", "'x'"],
    "value": ["@sum", "@number", "yes", "on", "light", "true", "'1'", "(1, 2)"],
    "number": ["0", "1", "2", ".5", "1e308", "1e-320", "999999999999999", "9223372036854775808"],
    "index": ["0", "1", "-1", "2", "-999999999999999999"],
    "sign": ["=", "==", "!=", "<", ">="],
    "operator": ["+", "-", "*", "/"],
    "graph": ["@statements", "dag { @statements }", "digraph { @statements }"],
    "statements": ["@chain", "@chain; @statements", "@chain @marks\n@statements"],
    "chain": ["@group", "@group @arrow @chain", "@group -> @group"],
    "group": [*"abcdef", '"a b"', '""', '"\\""', "-1.5", "node", "{a b}", "{}", "{@statements}", "subgraph {@chain}"],
    "arrow": ["->", "->", "<-", "<->", "--"],
    "marks": ["[hidden]", "[cut]", "[intervened]", "[exposure]", "[dir=back]", "[style=invis]", "[latent=no][]", "[u]"],
}
_WORD = re.compile(r"[\w.]+|\s+|.", re.DOTALL)


def grown(rule, chance, depth=0):
    text = chance.choice(RULES[rule] if depth < 12 else RULES[rule][:1])
    return re.sub(r"@(\w+)", lambda match: grown(match[1], chance, depth + 1), text)


def mutated(text, chance):
    pieces = text.splitlines(True) if chance.random() < 0.2 else _WORD.findall(text)
    for _ in range(chance.choice([1, 1, 1, 2, 3, 8])):
        start = chance.randrange(len(pieces) + 1)
        stop = start + chance.choice([0, 1, 1, 1, 2, 5, 20])
        other, words = chance.randrange(len(pieces) + 1), [piece for piece in pieces if piece.isalnum()] or ODD
        edits = [[], [chance.choice(ODD)], [chance.choice(words)], pieces[other : other + chance.randint(1, 12)]]
        pieces[start:stop] = chance.choice([*edits, pieces[start:stop][:20] * chance.choice([2, 2, 70])])
    return "".join(pieces)


def saved(text, chance):
    """The text as bytes, now and then in another encoding, compressed or damaged."""
    encoding = chance.choice(ENCODINGS) if chance.random() < 0.08 else "utf-8"
    data = (text.replace("UTF-8", encoding) if chance.random() < 0.5 else text).encode(encoding, "replace")
    data = gzip.compress(data, mtime=0) if chance.random() < 0.1 else data
    if data and chance.random() < 0.1:
        at = chance.randrange(len(data))
        data = data[:at] + chance.choice([b"", chance.randbytes(1) + data[at + 1 :]])
    return data


def try_network(chance, folder):
    sample = chance.choice(NETWORKS)
    (path := folder / f"case{sample.suffix}").write_bytes(saved(mutated(sample.read_text(), chance), chance))
    for table in bf.load(path).marginals().values():
        assert abs(table.values.sum() - 1) < 1e-9


def try_graph(chance, folder):
    text = grown("graph", chance) if chance.random() < 0.5 else mutated(chance.choice(GRAPHS), chance)
    (path := folder / "case.dag").write_bytes(saved(text, chance))
    graph = bf.Graph.read(path)
    try:
        copies = [bf.Graph(written) for written in (graph.to_arrows(), graph.to_dagitty(), graph.to_dot())]
    except bf.ButforError as error:
        raise AssertionError(f"What was written of {text!r} cannot be read") from error
    assert copies == [graph] * 3, text


@bf.model
def garden():
    rain = bf.sample("rain", bf.Choice(["none", "light"]))
    hose = bf.sample("hose", bf.Choice(["on", "off"]))
    bf.sample("wet", bf.Choice({"yes": 3 if rain == "light" or hose == "on" else 1, "no": 1}))
    bf.sample("v", bf.Normal(bf.sample("x", bf.Normal(bf.sample("n", bf.Binomial(2, 0.5)), 1)), 1), shape=2)


def try_question(chance, folder):
    text = grown("question", chance) if chance.random() < 0.5 else mutated(chance.choice(QUESTIONS), chance)
    (folder / "case.txt").write_text(text)
    if chance.random() < 0.1:
        syntax.parse_effect(re.sub(r"= ?\w+", "", text))
    else:
        str(meaning.answer(garden, syntax.parse(text), samples=64))


TARGETS = {"network": try_network, "graph": try_graph, "question": try_question}


def is_accepted(target, seed, folder):
    """Whether the input gave a result. Anything but that or a short refusal with a remedy raises."""
    try:
        TARGETS[target](random.Random(seed), folder)
    except bf.ButforError as error:
        assert error.remedy and len(str(error)) < 3000, error.problem[:200]
        return False
    return True
