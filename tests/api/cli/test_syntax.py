import pytest

from butfor.api.cli.output import describe
from butfor.api.cli.syntax import MOST_CHARACTERS, DoNode, NumberNode, OperationNode, VariableNode, parse, parse_value
from butfor.utils.errors import ButforError


def bracketed(node):
    if isinstance(node, OperationNode):
        return f"({node.operator} {' '.join(map(bracketed, node.operands))})"
    return node.text if isinstance(node, NumberNode) else node.name + (str(list(node.index)) if node.index else "")


def test_the_story_keeps_its_order():
    question = parse("P(lung, bronc | xray=yes, do(smoke=no, asia = yes), age >= 40)")
    seen, done, older = question.story
    assert [variable.name for variable in question.asked] == ["lung", "bronc"]
    assert (seen.left.name, seen.operator, seen.right.text) == ("xray", "==", "yes")
    assert [(target.name, value.text) for target, value in done.assignments] == [("smoke", "no"), ("asia", "yes")]
    assert (older.operator, older.right.text) == (">=", "40")


@pytest.mark.parametrize(
    ("text", "tree"),
    [
        ("E(a - b - c)", "(- (- a b) c)"),
        ("E[a + b * -2.5e3]", "(+ a (* b (- 2.5e3)))"),
        ("E((a + b) / +c)", "(/ (+ a b) c)"),
        ("E(arm.dose[2, -1] *\n'a, b')", "(* arm.dose[2, -1] a, b)"),
        ("E(größe)", "größe"),
    ],
)
def test_arithmetic(text, tree):
    assert bracketed(parse(text).asked[0]) == tree


@pytest.mark.parametrize(
    "state", ["Asy/Patch", "<5", "12+", ">=7.5", "0", "TRUE", "None", "0_5", "5-12", "Transp.", "very ill", "(1, 2)"]
)
def test_states_need_no_quotes(state):
    question = parse(f"P(a={state} | do(b = {state} ), c=={state}, d!={state})")
    done, same, different = question.story
    values = [question.asked[0].right, done.assignments[0][1], same.right, different.right]
    assert [value.text for value in values] == [state] * 4


def test_quotes_protect_anything():
    value = parse("""P(a = "it's (a|b), c")""").asked[0].right
    assert (value.text, value.quoted) == ("it's (a|b), c", True)


def test_keywords_may_be_variables():
    question = parse("E(E | P=1, do=2, dose=3, do (do=4))")
    assert question.asked == (VariableNode(3, "E"),)
    assert [isinstance(term, DoNode) for term in question.story] == [False, False, False, True]


def test_a_value_can_be_read_as_an_expression_at_its_own_columns():
    question = parse("E(y | do(x = (x + 2) * z[0], w = 1 + * 2))")
    (_, good), (_, bad) = question.story[0].assignments
    assert bracketed(parse_value(question, good)) == "(* (+ x 2) z[0])"
    with pytest.raises(ButforError) as refusal:
        parse_value(question, bad)
    assert refusal.value.place.column == 38


@pytest.mark.parametrize(
    ("text", "column", "message"),
    [
        ("", 1, "looks like"),
        ("lung", 1, "looks like"),
        ("P(lung", 7, "')'"),
        ("P(a | b=)", 9, "a value"),
        ("P(a | do(b))", 11, "'='"),
        ("P(0 < x < 1)", 9, "two comparisons"),
        ("P(a | b='c)", 9, "quotation mark"),
        ("P(a) b", 6, "Nothing may follow"),
        ("E(x[i])", 5, "whole number"),
        ("E(print('hello'))", 8, "Unexpected '('"),
    ],
)
def test_mistakes_are_pointed_at(text, column, message):
    with pytest.raises(ButforError) as refusal:
        parse(text)
    lines = describe(refusal.value).splitlines()
    assert lines[1:4] == [f"  at column {column}:", f"    {text}", " " * (3 + column) + "^"]
    assert message in str(refusal.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("E(" + "x" * MOST_CHARACTERS + ")", "limit is 20,000"),
        ("E(" + "(" * 2000 + "x" + ")" * 2000 + ")", "100 deep"),
        ("E(" + "x+" * 2000 + "x)", "100 deep"),
        ("P(" + "x=1," * 2000 + "x=1)", "100 terms"),
    ],
    ids=["length", "brackets", "operations", "terms"],
)
def test_limits(text, message):
    with pytest.raises(ButforError, match=message) as refusal:
        parse(text)
    assert len(describe(refusal.value)) < 500
