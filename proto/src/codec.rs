//! prost's codec, less the batches that would take many times their size in memory before they could be refused.

use std::any::TypeId;
use std::marker::PhantomData;

use prost::Message;
use prost::bytes::Buf;
use prost::encoding::{DecodeContext, decode_key, skip_field};
use tonic::Status;
use tonic::codec::{Codec, DecodeBuf, Decoder};
use tonic_prost::{ProstCodec, ProstEncoder};

use crate::MAX_CHANGES;
use crate::v1::ApplyRequest;

/// A batch with more fields is not decoded. One that is only a little too large gets the service's fuller refusal.
const MOST_FIELDS: usize = 5 * MAX_CHANGES;

pub(crate) struct Bounded<T, U>(PhantomData<(T, U)>);

impl<T, U> Default for Bounded<T, U> {
    fn default() -> Self {
        Self(PhantomData)
    }
}

impl<T: Message + Send + 'static, U: Message + Default + Send + 'static> Codec for Bounded<T, U> {
    type Encode = T;
    type Decode = U;
    type Encoder = ProstEncoder<T>;
    type Decoder = Self;

    fn encoder(&mut self) -> Self::Encoder {
        ProstCodec::<T, U>::default().encoder()
    }

    fn decoder(&mut self) -> Self {
        Self::default()
    }
}

impl<T: Message + Send + 'static, U: Message + Default + Send + 'static> Decoder for Bounded<T, U> {
    type Item = U;
    type Error = Status;

    fn decode(&mut self, message: &mut DecodeBuf<'_>) -> Result<Option<U>, Status> {
        if TypeId::of::<U>() == TypeId::of::<ApplyRequest>() && fields(message.chunk()).nth(MOST_FIELDS).is_some() {
            return Err(Status::resource_exhausted(format!("a batch has at most {MAX_CHANGES} changes")));
        }
        ProstCodec::<T, U>::default().decoder().decode(message)
    }
}

fn fields(mut message: &[u8]) -> impl Iterator<Item = ()> {
    std::iter::from_fn(move || {
        let (tag, kind) = decode_key(&mut message).ok()?;
        skip_field(kind, tag, &mut message, DecodeContext::default()).ok()
    })
}
