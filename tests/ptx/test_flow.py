from warplab.emulator.analysis.dependence import branch_inputs
from warplab.ptx.effects import read_by
from warplab.ptx.flow import basic_blocks
from warplab.ptx.parser import parse


def blocks_of(body):
    text = f".entry k() {{ .reg .pred p; .reg .b32 a, b, c; {body} }}"
    return basic_blocks(parse(text).functions["k"])


def by_opcode(body):
    """Each instruction's block. The tests make up opcodes, to name places."""
    return {i.opcode: block for block in blocks_of(body) for i in block.instructions}


def test_both_sides_of_a_branch_come_before_their_meeting_wherever_they_are_written():
    blocks = by_opcode("@p bra far; near; join: after; ret; far: cold; bra join; unreachable;")
    assert max(blocks["near"].index, blocks["cold"].index) < blocks["after"].index
    assert "unreachable" not in blocks


def test_a_loop_is_finished_before_any_of_its_exits():
    blocks = by_opcode("""
        outer: first;
        inner: second; @p bra early; @p bra inner;
        third; @p bra outer;
        done; ret;
        early: left; exit;
    """)
    depths = {name: len(blocks[name].loops) for name in ("first", "second", "third", "left")}
    assert depths == {"first": 1, "second": 2, "third": 1, "left": 0}
    assert blocks["third"].index < min(blocks["left"].index, blocks["done"].index)


def test_a_guarded_write_keeps_the_old_value_alive():
    assert blocks_of("@p mov a, 1; mov b, 2; st [c], {a, b};")[0].live_in == {"p", "a", "c"}


def test_a_value_stays_alive_around_a_loop():
    blocks = by_opcode("mov a, 0; top: add b, a, 1; @p bra end; middle; bra top; end: ret;")
    assert blocks["middle"].live_in == {"a", "p"}


def test_a_counter_does_not_depend_on_the_sum_whose_first_zero_it_copies():
    (kernel,) = parse("""
    .visible .entry k(.param .u64 p) {
        .reg .b32 %r<3>; .reg .pred %p; .reg .b64 %rd;
        ld.param.u64 %rd, [p];
        mov.u32 %r0, 0;
        mov.u32 %r1, %r0;
    again:
        ld.global.u32 %r2, [%rd];
        add.u32 %r0, %r0, %r2;
        add.u32 %r1, %r1, 1;
        setp.lt.u32 %p, %r1, 9;
        @%p bra again;
        mov.u32 %r2, %r0;
        ret;
    }""").functions.values()
    assert branch_inputs(kernel) == {"%p", "%r1"}
    assert read_by(kernel.body[-2]) == ["%r0"]
