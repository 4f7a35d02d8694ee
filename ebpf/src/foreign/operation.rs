//! eBPF's arithmetic and comparisons, on numbers and on ranges of numbers.

/// How many bits of its operands an instruction sees. A 32-bit result is zero-extended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Width {
    Bits32 = 32,
    Bits64 = 64,
}

impl Width {
    fn max(self) -> u64 {
        u64::MAX >> (64 - self as u32)
    }

    fn shift(self, amount: u64) -> u32 {
        amount as u32 % self as u32
    }
}

/// Bounds, both included, on an unsigned value.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    pub low: u64,
    pub high: u64,
}

impl Span {
    /// The bounds on a known value.
    pub fn exactly(value: u64) -> Self {
        Self { low: value, high: value }
    }

    fn exact(self) -> Option<u64> {
        (self.low == self.high).then_some(self.low)
    }

    /// Bounds on the low bits of the numbers from `low` to `high`.
    fn wrapped(low: u128, high: u128, width: Width) -> Self {
        if low >> width as u32 == high >> width as u32 {
            Self { low: low as u64 & width.max(), high: high as u64 & width.max() }
        } else {
            Self { low: 0, high: width.max() }
        }
    }

    fn plus(self, addend: u64, width: Width) -> Self {
        Self::wrapped(u128::from(self.low) + u128::from(addend), u128::from(self.high) + u128::from(addend), width)
    }

    fn truncated(self, width: Width) -> Self {
        self.plus(0, width)
    }

    /// The bits that are set throughout the span, and those that may be set somewhere in it.
    fn bits(self) -> (u64, u64) {
        let varying = u64::MAX.unbounded_shr((self.low ^ self.high).leading_zeros());
        (self.low & !varying, self.low | varying)
    }
}

/// What an [`Operation`] computes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    SignedDivide,
    Remainder,
    SignedRemainder,
    Or,
    And,
    Xor,
    ShiftLeft,
    ShiftRight,
    SignedShiftRight,
    /// Sign-extends as many low bits as the right operand says.
    SignExtend,
    /// Reverses the bytes of as many low bits as the right operand says.
    SwapBytes,
}

/// An arithmetic instruction, less its operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Operation {
    pub operator: Operator,
    pub width: Width,
}

impl Operation {
    /// The result for known operands.
    pub fn apply(self, left: u64, right: u64) -> u64 {
        let Self { operator, width } = self;
        let (left, right) = (left & width.max(), right & width.max());
        let signed = |value| sign_extended(value, width as u64);
        let result = match operator {
            Operator::Add => left.wrapping_add(right),
            Operator::Subtract => left.wrapping_sub(right),
            Operator::Multiply => left.wrapping_mul(right),
            // eBPF defines division by zero.
            Operator::Divide | Operator::SignedDivide if right == 0 => 0,
            Operator::Remainder | Operator::SignedRemainder if right == 0 => left,
            Operator::Divide => left / right,
            Operator::SignedDivide => signed(left).wrapping_div(signed(right)) as u64,
            Operator::Remainder => left % right,
            Operator::SignedRemainder => signed(left).wrapping_rem(signed(right)) as u64,
            Operator::Or => left | right,
            Operator::And => left & right,
            Operator::Xor => left ^ right,
            Operator::ShiftLeft => left << width.shift(right),
            Operator::ShiftRight => left >> width.shift(right),
            Operator::SignedShiftRight => (signed(left) >> width.shift(right)) as u64,
            Operator::SignExtend => sign_extended(left, right) as u64,
            Operator::SwapBytes => left.swap_bytes() >> (64 - right),
        };
        result & width.max()
    }

    /// Bounds on the result. They may be loose, but are exact for exact operands.
    pub fn bound(self, left: Span, right: Span) -> Span {
        let width = self.width;
        let (left, right) = (left.truncated(width), right.truncated(width));
        let wrapped = |low, high| Span::wrapped(low, high, width);
        let ends = |right| Span { low: self.apply(left.low, right), high: self.apply(left.high, right) };
        let [left_low, left_high, right_low, right_high] = [left.low, left.high, right.low, right.high].map(u128::from);
        let ((left_must, left_may), (right_must, right_may)) = (left.bits(), right.bits());

        match (self.operator, right.exact()) {
            (_, Some(right)) if left.exact().is_some() => ends(right),
            (Operator::Add, _) => wrapped(left_low + right_low, left_high + right_high),
            (Operator::Subtract, _) => wrapped((1 << 64) + left_low - right_high, (1 << 64) + left_high - right_low),
            (Operator::Multiply, _) => wrapped(left_low * right_low, left_high * right_high),
            (Operator::And, _) => Span { low: left_must & right_must, high: left_may & right_may },
            (Operator::Or, _) => Span { low: left_must | right_must, high: left_may | right_may },
            (Operator::Xor, _) => Span {
                low: (left_must & !right_may) | (right_must & !left_may),
                high: (left_may | right_may) & !(left_must & right_must),
            },
            (Operator::ShiftLeft, Some(by)) => wrapped(left_low << width.shift(by), left_high << width.shift(by)),
            // These keep the order of unsigned numbers, the last two while they stay within one period.
            (Operator::ShiftRight | Operator::SignedShiftRight | Operator::Divide, Some(by)) => ends(by),
            (Operator::Remainder, Some(by)) if left.low.checked_div(by) == left.high.checked_div(by) => ends(by),
            (Operator::SignExtend, Some(bits)) if left_low >> bits == left_high >> bits => ends(bits),
            _ => Span { low: 0, high: width.max() },
        }
    }
}

fn sign_extended(value: u64, bits: u64) -> i64 {
    (value << (64 - bits)) as i64 >> (64 - bits)
}

/// What a [`Comparison`] asks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Relation {
    Equal,
    Less,
    SignedLess,
    SharesBit,
}

/// The condition of a branch, less its operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Comparison {
    pub relation: Relation,
    pub width: Width,
}

impl Comparison {
    /// The answer for known operands.
    pub fn holds(self, left: u64, right: u64) -> bool {
        let (left, right) = (left & self.width.max(), right & self.width.max());
        match self.relation {
            Relation::Equal => left == right,
            Relation::Less => left < right,
            Relation::SignedLess => sign_extended(left, self.width as u64) < sign_extended(right, self.width as u64),
            Relation::SharesBit => left & right != 0,
        }
    }

    /// The answer, if it is sure to be the same throughout the spans. There is always one for exact operands.
    pub fn decide(self, left: Span, right: Span) -> Option<bool> {
        let Self { relation, width } = self;
        // Adding the sign bit puts signed numbers in unsigned order.
        let bias = if relation == Relation::SignedLess { width.max() / 2 + 1 } else { 0 };
        let (left, right) = (left.plus(bias, width), right.plus(bias, width));
        let (always, never) = match relation {
            Relation::Equal => {
                (left.low == right.high && left.high == right.low, left.high < right.low || right.high < left.low)
            }
            Relation::Less | Relation::SignedLess => (left.high < right.low, left.low >= right.high),
            Relation::SharesBit => {
                let shared = Operation { operator: Operator::And, width }.bound(left, right);
                (shared.low != 0, shared.high == 0)
            }
        };
        (always || never).then_some(always)
    }
}
