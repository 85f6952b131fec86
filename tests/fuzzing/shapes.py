"""Inputs of any size that are made to be costly. Each is a suffix, or a kind of text, and a function of that size."""

import gzip

from fuzzing.inputs import garden

import butfor as bf
from butfor.api.cli import meaning, syntax

BIT = "variable {0} {{ type discrete [ 2 ] {{ a, b }}; }}\n"
ROOT = BIT + "probability ( {0} ) {{ table 0.5, 0.5; }}\n"
XML = "<BIF><NETWORK><VARIABLE><NAME>x</NAME><OUTCOME>a</OUTCOME></VARIABLE>{}</NETWORK></BIF>"
XML_TABLE = "<DEFINITION><FOR>x</FOR><TABLE>{}</TABLE></DEFINITION>"
NET = 'node x {{ states = ("a"); }} potential (x) {{ data = {}; }}'
DNE = "bnet a {{ node x {{ {} }}; }};"


def names(count, form="v{}", between=" "):
    return between.join(form.format(number, number + 1) for number in range(count))


def fan(count, states="a, b"):
    """One row that stands for every combination of so many parents."""
    width = len(states.split(","))
    root = f"variable v{{0}} {{{{ type discrete [ {width} ] {{{{ {states} }}}}; }}}}\n"
    root += f"probability ( v{{0}} ) {{{{ table {', '.join([str(1 / width)] * width)}; }}}}\n"
    return names(count, root) + BIT.format("y") + f"probability ( y | {names(count)} ) {{ default 0.5, 0.5; }}"


LINK = BIT.format("v{1}").replace("{ ", "{{ ").replace(" }", " }}") + "probability ( v{1} | v{0} ) {{ default 1, 0; }}"
SHAPES = {
    "chain": (".bif", lambda n: ROOT.format("v0") + names(n // 20, LINK)),
    "words": (".bif", lambda n: "network " + "ab " * n + "{}"),
    "blank lines": (".bif", lambda n: "\n" * 10 * n + "?"),
    "states": (".bif", lambda n: f"variable x {{ type discrete [ 1 ] {{ {'ab, ' * n} }}; }}"),
    "numbers": (".bif", lambda n: BIT.format("x") + f"probability ( x ) {{ table {'0 ' * n} ?; }}"),
    "rows": (".bif", lambda n: BIT.format("x") + f"probability ( x ) {{ {'() 1;' * n} }}"),
    "open comments": (".bif", lambda n: "network x { property " + '"/* ' * n),
    "long names": (
        ".bif",
        lambda n: ROOT.format(names(n, between="")) + f"probability ( {names(n, between='')}x ) {{}}",
    ),
    "parents": (".bif", lambda n: fan(min(n, 60))),
    "single states": (".bif", lambda n: fan(min(n, 40), "a")),
    "brackets": (".net", lambda n: NET.format("(" * n + "1" + ")" * n)),
    "groups": (".net", lambda n: NET.format("()" * n)),
    "strings": (".net", lambda n: NET.format('"a" ' * n + '"')),
    "labels": (".net", lambda n: f"node x {{ state_values = ({'10 ' * n}); }}"),
    "bare states": (".net", lambda n: f"node x {{ states = ({'[0;1[ ' * n}); }}"),
    "classes": (".net", lambda n: "class a {} " * n),
    "nested blocks": (".dne", lambda n: DNE.format("a {" * n + "}" * n)),
    "entries": (".dne", lambda n: DNE.format(f"states = ({',' * n});")),
    "open titles": (".dne", lambda n: DNE.format("title = " + '"/* ' * (2 * n + 1))),
    "counted states": (".dne", lambda n: DNE.format("numstates = 999999999;")),
    "sure rows": (".dne", lambda n: DNE.format(f"numstates = {n}; probs = ({'#0,' * n});")),
    "intervals": (
        ".dne",
        lambda n: DNE.format("discrete = FALSE; levels = ({0}); functable = ({0});".format(names(n, "{}", ","))),
    ),
    "nested elements": (".xml", lambda n: XML.format("<a>" * n)),
    "elements": (".xml", lambda n: XML.format("<PROPERTY/>" * n)),
    "attributes": (".xml", lambda n: XML.format("<PROPERTY " + names(n, 'a{}=""') + "/>")),
    "references": (".xml", lambda n: XML.format(XML_TABLE.format("&#32;" * n + "1"))),
    "default attributes": (
        ".xml",
        lambda n: (
            "<!DOCTYPE BIF [<!ATTLIST PROPERTY " + names(n, 'a{} CDATA "x"') + ">]>" + XML.format("<PROPERTY/>" * n)
        ),
    ),
    "nested declarations": (".xml", lambda n: f"<!DOCTYPE BIF [<!ELEMENT a {'(' * n}b{')' * n}>]>" + XML.format("")),
    "entities": (
        ".xml",
        lambda n: '<!DOCTYPE BIF [<!ENTITY e0 "a">' + names(30, '<!ENTITY e{1} "&e{0};&e{0};">') + "]><BIF>&e30;</BIF>",
    ),
    "certainties": (
        ".xdsl",
        lambda n: (
            '<smile><nodes><deterministic id="x">'
            + names(n // 2, '<state id="s{}"/>')
            + f"<resultingstates>{'s0 ' * n}</resultingstates></deterministic></nodes></smile>"
        ),
    ),
    "path": ("graph", lambda n: names(n, between="->")),
    "cycle": ("graph", lambda n: names(n, between="->") + "->v0"),
    "hidden path": ("graph", lambda n: names(n, between="<->")),
    "all pairs": ("graph", lambda n: f"{{{names(n // 2)}}} -> {{{names(n // 2, 'w{}')}}}"),
    "braces": ("graph", lambda n: "dag " + "{" * n + "a" + "}" * n),
    "names in braces": ("graph", lambda n: "digraph " + "{" * 50 + names(n) + "}" * 50),
    "marks": ("graph", lambda n: f"digraph {{ {names(n // 2, between=',')} [{names(n // 2, 'a{}=1')}] }}"),
    "joined strings": ("graph", lambda n: "digraph { " + '"a" + ' * n + "}"),
    "open tags": ("graph", lambda n: "digraph { " + "<a<b>" * n),
    "reopened": ("graph", lambda n: f"digraph {{ subgraph s {{{names(n // 2)}}} {'subgraph s{}->{} ' * (n // 4)}}}"),
    "shared label": ("graph", lambda n: f'digraph {{ node [label="{"x" * n}\\N"] {names(n, "{}")} }}'),
    "shared style": ("graph", lambda n: f'digraph {{ edge [style="{"," * n}"] {"x" * n} -> {{{names(n)}}} }}'),
    "quotes": ("graph", lambda n: 'a -> "' + '\\"' * n),
    "header": ("graph", lambda n: "/**/ " * n + "strict" + " " * n),
    "comments": ("graph", lambda n: "/* */" * n + "/*"),
    "nested sums": ("question", lambda n: "E(" + "(" * n + "x" + ")" * n + ")"),
    "signs": ("question", lambda n: "E(" + "-" * n + "x)"),
    "nested values": ("question", lambda n: "P(x=" + "(" * n + "1" + ")" * n + ")"),
    "products": ("question", lambda n: "E(x*" + "*".join(["999999999999999"] * min(n, 90)) + ")"),
    "shifts": ("question", lambda n: "E(v[0]|" + ",".join(["do(x=x+1)"] * (n // 5)) + ")"),
    "conditions": ("question", lambda n: "E(x|" + names(n // 20, "x>-{}", ",") + ")"),
    "worlds": ("question", lambda n: "E(x|" + names(n // 10, "do(x={}),v[0]<9999", ",") + ")"),
    "axes": ("question", lambda n: "P(" + ",".join(["n"] * min(n, 100)) + ")"),
    "by axes": ("question", lambda n: "P(wet|" + names(min(n, 30), "n+{}", ",") + ")"),
}


def read(shape, size, folder):
    kind, make = SHAPES[shape]
    if kind == "graph":
        return str(bf.Graph(make(size)))
    if kind == "question":
        return str(meaning.answer(garden, syntax.parse(make(size)), samples=64))
    (path := folder / f"costly{kind}.gz").write_bytes(gzip.compress(make(size).encode(), 1))
    model = bf.load(path)
    return str(model.table(model.variables[-1]))
