//! Why a filter could not be read.

use cgdev_state::LimitError;

/// The reason that a filter's verdicts are unknown. Instructions are numbered as `bpftool prog dump xlated` shows them.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Unreadable {
    /// The dump is empty or blank.
    #[error("the kernel withholds its instructions (JIT hardening, or too few privileges)")]
    Withheld,
    /// It uses the register that only the kernel's own rewrites may.
    #[error("the kernel has rewritten it around a hidden register, as JIT hardening does to blind constants")]
    Blinded,
    /// It calls a helper, a kernel function or a function of its own.
    #[error("instruction {0} calls a helper or a function")]
    Call(usize),
    /// It may hand the verdict to another program.
    #[error("instruction {0} hands over to another program")]
    TailCall(usize),
    /// It refers to a map, whose contents are not in the bytecode.
    #[error("instruction {0} refers to a map")]
    Map(usize),
    /// An instruction is cut short, invalid, or of a kind that is not evaluated.
    #[error("instruction {0} is malformed or of an unknown kind")]
    Instruction(usize),
    /// It reaches for memory outside the request and its stack, or uses a value that it never set.
    #[error("instruction {0} uses a value that comes neither from the request nor from the program")]
    Value(usize),
    /// It mixes the major with the minor, or does arithmetic on one that yields no manageable ranges.
    #[error("instruction {0} depends on arithmetic on device numbers that cannot be followed")]
    Arithmetic(usize),
    /// It returns something other than 0 and 1.
    #[error("instruction {0} returns neither allow nor deny")]
    Verdict(usize),
    /// It loops or branches past the budget.
    #[error("it loops or branches too much to be followed")]
    TooComplex,
    /// Its verdicts do not fit in a table.
    #[error("its verdicts need more ranges than a table holds")]
    TooLarge(#[from] LimitError),
}
