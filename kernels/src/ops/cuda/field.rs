//! The fields of a kernel's struct, each of which takes 64 bits.

use super::Context;
use crate::ops::dropout::Site;
use crate::ops::work::Target;
use crate::ops::{Param, Var};

/// A tensor is its address, a parameter its offset in a run's weights, and an absent value zero.
pub(crate) trait Field {
    fn word(self, context: &Context) -> u64;
}

macro_rules! field {
    ($($type:ty: |$value:ident, $context:pat_param| $word:expr;)+) => {$(
        impl Field for $type {
            fn word(self, $context: &Context) -> u64 {
                let $value = self;
                $word
            }
        }
    )+};
}

field! {
    Var: |var, context| context.address(var);
    Target: |target, context| context.address(target.var);
    Param: |param, _| param.offset as u64;
    Site: |site, _| site.into();
    usize: |size, _| size as u64;
    u64: |word, _| word;
}

impl<T: Field> Field for Option<T> {
    fn word(self, context: &Context) -> u64 {
        self.map_or(0, |value| value.word(context))
    }
}

/// The [`Functor`](super::Functor) of a C++ struct, given its template arguments and its [`Field`]s.
macro_rules! functor {
    ($context:expr, $file:literal, $name:expr, [$($argument:expr),* $(,)?], [$($field:expr),* $(,)?]) => {
        $crate::ops::cuda::Functor::new($file, $name, &[$(&$argument),*], [$($crate::ops::cuda::Field::word($field, $context)),*])
    };
}
pub(crate) use functor;
