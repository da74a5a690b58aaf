//! NumPy arrays: any number or string type in, a few out.

use std::io::{self, BufRead, Read, Write};
use std::path::Path;

use npyz::{DType, NpyFile, NpyHeader, Order, TypeChar, TypeStr, WriteOptions, WriterBuilder};

use super::archive::{MAX_UNPACKED_BYTES, damaged};
use crate::{Error, Result, output};

/// NumPy's own limit.
const MAX_HEADER_BYTES: u64 = 10_000;
/// As f64, this many values fill the limit on unpacked size, however narrow they are in the file.
const MAX_VALUES: u64 = MAX_UNPACKED_BYTES / 8;
pub(super) const PICKLED: &str = "it holds pickled Python objects";

/// An array whose header has been read and agrees with the size of its data.
pub(super) struct Array<R> {
    header: NpyHeader,
    element: TypeStr,
    data: R,
}

pub(super) enum Value {
    Integer(i128),
    Float(f64),
    Text(String),
}

impl<R: BufRead> Array<R> {
    /// Reads the header of a .npy file of `size` bytes.
    pub fn new(size: u64, mut data: R) -> Result<Self> {
        let mut start = data.by_ref().take(MAX_HEADER_BYTES);
        let header = NpyHeader::from_reader(&mut start).map_err(damaged)?;
        let data_bytes = size.saturating_sub(MAX_HEADER_BYTES - start.limit());
        if header.uses_pickled_array() {
            return Err(Error::input(PICKLED)
                .help("save numbers or strings instead, such as np.asarray(values, dtype=str)"));
        }
        let DType::Plain(element) = header.dtype() else {
            return Err(Error::input("it is a structured array").help(
                "save a plain array of numbers or strings, or a table: pd.DataFrame(array).to_csv(path)",
            ));
        };
        let element_bytes = element.num_bytes().unwrap_or(usize::MAX).max(1) as u64;
        let needed =
            header.shape().iter().try_fold(element_bytes, |bytes, &length| bytes.checked_mul(length));
        if needed != Some(data_bytes) {
            return Err(damaged(format!(
                "shape {:?} of {element} does not match {data_bytes} bytes",
                header.shape()
            )));
        }
        if data_bytes / element_bytes > MAX_VALUES {
            let values = data_bytes / element_bytes;
            return Err(Error::input(format!("it has {values} values, and the limit is {MAX_VALUES}"))
                .help("split the data into several files"));
        }
        Ok(Self { header, element, data })
    }

    /// The number of values.
    pub fn len(&self) -> usize {
        self.header.len() as usize
    }

    #[cfg(feature = "readers")]
    pub fn shape(&self) -> Vec<usize> {
        self.header.shape().iter().map(|&length| length as usize).collect()
    }

    #[cfg(feature = "readers")]
    pub fn holds_text(&self) -> bool {
        matches!(self.element.type_char(), TypeChar::ByteStr | TypeChar::UnicodeStr)
    }

    /// All values, with the last axis running fastest whatever the file's order.
    pub fn row_major(self) -> Result<Vec<f64>> {
        let (shape, by_column) = (self.header.shape().to_vec(), self.header.order() == Order::Fortran);
        let mut values = vec![0.0; self.len()];
        self.for_each(|index, value| {
            let transposed = || {
                let step = |(place, rest), &length: &u64| (place * length + rest % length, rest / length);
                shape.iter().fold((0, index as u64), step).0 as usize
            };
            values[if by_column { transposed() } else { index }] = match value {
                Value::Integer(number) => number as f64,
                Value::Float(number) => number,
                Value::Text(text) => {
                    return Err(wrong_entry(index, format!("the string {text:?}"), "a number"));
                }
            };
            Ok(())
        })?;
        Ok(values)
    }

    /// A list or a matrix of numbers: how many columns it has, and its values row after row.
    pub fn table(self) -> Result<(usize, Vec<f64>)> {
        let columns = match *self.header.shape() {
            [_] => 1,
            [_, columns] => columns as usize,
            _ => return Err(self.wrong_shape("one row for each diagram")),
        };
        Ok((columns, self.row_major()?))
    }

    /// An array of shape (N, 2), in either memory order.
    pub fn pairs(self) -> Result<Vec<[f64; 2]>> {
        if !matches!(self.header.shape(), [_, 2] | [0]) {
            return Err(self.wrong_shape("two columns, birth and death"));
        }
        bytemuck::allocation::try_cast_vec(self.row_major()?).map_err(|(cause, _)| damaged(cause))
    }

    /// A list of whole numbers that fit `T`, which `wanted` describes.
    pub fn whole_numbers<T: TryFrom<i128>>(self, wanted: &str) -> Result<Vec<T>> {
        let mut numbers = Vec::with_capacity(self.list_length()?);
        self.for_each(|index, value| {
            let whole = match value {
                Value::Integer(number) => number,
                Value::Float(number) if number.fract() == 0.0 => number as i128,
                Value::Float(number) => return Err(wrong_entry(index, number, wanted)),
                Value::Text(text) => return Err(wrong_entry(index, format!("the string {text:?}"), wanted)),
            };
            numbers.push(T::try_from(whole).map_err(|_| wrong_entry(index, whole, wanted))?);
            Ok(())
        })?;
        Ok(numbers)
    }

    /// A list of strings or numbers, as text.
    pub fn texts(self) -> Result<Vec<String>> {
        let mut texts = Vec::with_capacity(self.list_length()?);
        self.for_each(|index, value| {
            texts.push(match value {
                Value::Integer(number) => number.to_string(),
                // Adding zero turns -0 into 0, which is the same class.
                Value::Float(number) if number.is_finite() => (number + 0.0).to_string(),
                Value::Float(number) => {
                    return Err(wrong_entry(index, number, "a finite number or a string"));
                }
                Value::Text(text) => text,
            });
            Ok(())
        })?;
        Ok(texts)
    }

    /// A scalar, a row and a column all count as lists.
    fn list_length(&self) -> Result<usize> {
        match *self.header.shape() {
            [] | [_] | [_, 1] | [1, _] => Ok(self.len()),
            _ => Err(self.wrong_shape("one dimension")),
        }
    }

    fn wrong_shape(&self, wanted: &str) -> Error {
        Error::input(format!("its shape is {:?}, but it must have {wanted}", self.header.shape()))
    }

    /// Visits the values in the order of the file.
    pub fn for_each(mut self, mut visit: impl FnMut(usize, Value) -> Result<()>) -> Result<()> {
        let file = NpyFile::with_header(self.header, &mut self.data);
        macro_rules! read {
            ($element:ty, $variant:ident) => {
                for (index, value) in file.data::<$element>().map_err(damaged)?.enumerate() {
                    visit(index, Value::$variant(value.map_err(damaged)?.into()))?;
                }
            };
        }
        match (self.element.type_char(), self.element.size_field()) {
            (TypeChar::Bool, _) => read!(bool, Integer),
            (TypeChar::Int, 1) => read!(i8, Integer),
            (TypeChar::Int, 2) => read!(i16, Integer),
            (TypeChar::Int, 4) => read!(i32, Integer),
            (TypeChar::Int, 8) => read!(i64, Integer),
            (TypeChar::Uint, 1) => read!(u8, Integer),
            (TypeChar::Uint, 2) => read!(u16, Integer),
            (TypeChar::Uint, 4) => read!(u32, Integer),
            (TypeChar::Uint, 8) => read!(u64, Integer),
            (TypeChar::Float, 2) => read!(half::f16, Float),
            (TypeChar::Float, 4) => read!(f32, Float),
            (TypeChar::Float, 8) => read!(f64, Float),
            (TypeChar::ByteStr | TypeChar::UnicodeStr, _) => read!(String, Text),
            _ => {
                return Err(Error::input(format!("its type is {}", self.element))
                    .help("convert it to integers, floats of at most 64 bits, or strings"));
            }
        }
        // Reaching the end makes a zip reader verify its checksum.
        io::copy(&mut self.data, &mut io::sink()).map(drop).map_err(damaged)
    }
}

fn wrong_entry(index: usize, value: impl std::fmt::Display, wanted: &str) -> Error {
    Error::input(format!("entry {index} (counting from 0) is {value}, but it must be {wanted}"))
}

/// Writes `values` as a .npy file in row-major order. `element` is NumPy's name for their type.
pub(super) fn write_array<T: npyz::Serialize>(
    out: &mut dyn Write,
    element: &str,
    shape: &[usize],
    values: impl IntoIterator<Item = T>,
) -> io::Result<()> {
    let element = DType::Plain(element.parse().map_err(io::Error::other)?);
    let shape: Vec<_> = shape.iter().map(|&length| length as u64).collect();
    // Elements are written one by one, and each write to an archive has a cost.
    let mut buffer = io::BufWriter::with_capacity(1 << 18, out);
    let mut writer = WriteOptions::new().dtype(element).shape(&shape).writer(&mut buffer).begin_nd()?;
    writer.extend(values)?;
    writer.finish()?;
    buffer.flush()
}

/// Writes rows of `columns` values each, laid end to end in `values`, as a float32 .npy file.
#[doc(hidden)]
pub fn write_matrix(path: impl AsRef<Path>, values: &[f32], columns: usize) -> Result<()> {
    if columns == 0 || !values.len().is_multiple_of(columns) {
        return Err(Error::input(format!("{} values do not make rows of {columns}", values.len())));
    }
    output::write(path.as_ref(), |out| write_array(out, "<f4", &[values.len() / columns, columns], values))
}
