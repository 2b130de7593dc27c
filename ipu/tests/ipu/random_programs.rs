//! Random programs, with more variables than registers, give on a tile what they give in Rust.

use proptest::collection::vec;
use proptest::prelude::*;
use tilefeed_core::{Join, Start};
use tilefeed_ipu::builder::{Builder, Code, Context, Function, Supervisor, Value, Var, Worker};

use crate::{run, runner};

const VARIABLES: usize = 16;
const OPERATORS: u8 = 18;

#[derive(Clone, Debug)]
enum Statement {
    /// `to = left operator right`, where `right` is a variable or a constant.
    Compute(usize, usize, u8, Result<usize, u32>),
    Swap(usize, usize),
    /// Passes two variables to `mix`, and assigns its results to them.
    Call(usize, usize),
    /// On the low bit of a variable.
    Branch(usize, Vec<Statement>, Vec<Statement>),
    /// As many times as the low two bits of a variable say.
    Repeat(usize, Vec<Statement>),
    /// Adds each index in `0..2` to a variable before the body.
    Count(usize, Vec<Statement>),
}

fn statements() -> impl Strategy<Value = Vec<Statement>> {
    let variable = || 0..VARIABLES;
    let edge = (0..32_u32, -1..=1_i32, any::<bool>()).prop_map(|(bit, by, negate)| {
        let constant = (1_u32 << bit).wrapping_add_signed(by);
        if negate {
            constant.wrapping_neg()
        } else {
            constant
        }
    });
    let right = prop_oneof![
        variable().prop_map(Ok),
        edge.prop_map(Err),
        any::<u32>().prop_map(Err)
    ];
    let compute = (variable(), variable(), 0..OPERATORS, right)
        .prop_map(|(to, left, op, right)| Statement::Compute(to, left, op, right));
    let simple = prop_oneof![
        6 => compute,
        1 => (variable(), variable()).prop_map(|(a, b)| Statement::Swap(a, b)),
        1 => (variable(), variable()).prop_map(|(a, b)| Statement::Call(a, b)),
    ];
    let nested = simple.prop_recursive(3, 24, 5, move |inner| {
        let block = || vec(inner.clone(), 0..5);
        prop_oneof![
            (variable(), block(), block()).prop_map(|(on, a, b)| Statement::Branch(on, a, b)),
            (variable(), block()).prop_map(|(on, body)| Statement::Repeat(on, body)),
            (variable(), block()).prop_map(|(on, body)| Statement::Count(on, body)),
        ]
    });
    vec(nested, 1..10)
}

fn evaluate(block: &[Statement], state: &mut [u32; VARIABLES]) {
    for statement in block {
        match *statement {
            Statement::Compute(to, left, operator, right) => {
                let (a, b) = (
                    state[left],
                    right.map_or_else(|constant| constant, |at| state[at]),
                );
                let (i, j) = (a.cast_signed(), b.cast_signed());
                state[to] = match operator {
                    0 => a.wrapping_add(b),
                    1 => a.wrapping_sub(b),
                    2 => a.wrapping_mul(b),
                    3 => a & b,
                    4 => a | b,
                    5 => a ^ b,
                    6 => a << (b & 31),
                    7 => a >> (b & 31),
                    8 => (i >> (b & 31)).cast_unsigned(),
                    9 => i.min(j).cast_unsigned(),
                    10 => i.max(j).cast_unsigned(),
                    11 => b,
                    _ => a.wrapping_add(
                        [a == b, a != b, a < b, a <= b, i < j, i > j][usize::from(operator - 12)]
                            .into(),
                    ),
                };
            }
            Statement::Swap(a, b) => state.swap(a, b),
            Statement::Call(a, b) => {
                (state[a], state[b]) = (state[b] ^ 5, state[a].wrapping_sub(state[b]))
            }
            Statement::Branch(on, ref odd, ref even) => {
                evaluate(if state[on] & 1 == 1 { odd } else { even }, state)
            }
            Statement::Repeat(on, ref body) => {
                (0..state[on] & 3).for_each(|_| evaluate(body, state))
            }
            Statement::Count(on, ref body) => (0..2).for_each(|index| {
                state[on] = state[on].wrapping_add(index);
                evaluate(body, state);
            }),
        }
    }
}

type Mix<C> = Function<C, (u32, u32), (u32, u32)>;

fn mix<C: Context>(builder: &mut Builder) -> Mix<C> {
    builder.function::<C, (u32, u32), (u32, u32)>("mix", |_, (a, b)| (b ^ 5, a - b))
}

fn operate<'f>(a: Value<'f, u32>, operator: u8, b: Value<'f, u32>) -> Value<'f, u32> {
    let (i, j) = (a.cast::<i32>(), b.cast::<i32>());
    match operator {
        0 => a + b,
        1 => a - b,
        2 => a * b,
        3 => a & b,
        4 => a | b,
        5 => a ^ b,
        6 => a << (b & 31),
        7 => a >> (b & 31),
        8 => (i >> (j & 31)).cast(),
        9 => i.min(j).cast(),
        10 => i.max(j).cast(),
        11 => b,
        _ => {
            a + [a.eq(b), a.ne(b), a.lt(b), a.le(b), i.lt(j), i.gt(j)][usize::from(operator - 12)]
                .to_u32()
        }
    }
}

fn emit<'f, C: Context>(
    block: &[Statement],
    code: &mut Code<'f, C>,
    state: &[Var<'f, u32>],
    mix: Mix<C>,
) {
    for statement in block {
        match *statement {
            Statement::Compute(to, left, operator, right) => {
                let right =
                    right.map_or_else(|constant| code.value(constant), |at| state[at].get());
                state[to].set(operate(state[left].get(), operator, right));
            }
            Statement::Swap(a, b) | Statement::Call(a, b) => {
                let (x, y) = (state[a].get(), state[b].get());
                let (x, y) = match statement {
                    Statement::Swap(..) => (y, x),
                    _ => code.call(mix, (x, y)),
                };
                state[a].set(x);
                state[b].set(y);
            }
            Statement::Branch(on, ref odd, ref even) => code.when_else(
                state[on].get() & 1,
                |code| emit(odd, code, state, mix),
                |code| emit(even, code, state, mix),
            ),
            Statement::Repeat(on, ref body) => {
                code.repeat(state[on].get() & 3, |code| emit(body, code, state, mix))
            }
            Statement::Count(on, ref body) => code.for_each(0_u32, 2, |code, index| {
                state[on].set(state[on].get() + index);
                emit(body, code, state, mix);
            }),
        }
    }
}

#[test]
fn random_programs_compute_what_rust_does() {
    let cases = (statements(), any::<[u32; VARIABLES]>(), any::<bool>());
    let outcome = runner(200).run(&cases, |(program, mut state, on_worker)| {
        let mut builder = Builder::new("Random");
        let output = builder.output::<u32>("output");
        macro_rules! write {
            ($code:ident, $mix:ident) => {{
                let variables = state.map(|initial| $code.var(initial));
                emit(&program, $code, &variables, $mix);
                for (at, variable) in (0..).zip(variables) {
                    $code.store($code.field(output), at, variable);
                }
            }};
        }
        let codelet = if on_worker {
            let mix = mix::<Worker>(&mut builder);
            let job = builder.job("job", |worker| write!(worker, mix));
            builder.build(|supervisor| supervisor.start_on_worker(2, job).sync_all_workers())?
        } else {
            let mix = mix::<Supervisor>(&mut builder);
            builder.build(|supervisor| {
                write!(supervisor, mix);
                Ok(())
            })?
        };
        evaluate(&program, &mut state);
        prop_assert_eq!(
            run::<u32>(&codelet, VARIABLES)?,
            state,
            "{}",
            codelet.assembly()
        );
        Ok(())
    });
    outcome.unwrap();
}
