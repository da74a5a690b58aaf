pub(crate) trait Stage {}
pub(crate) trait Pass {}
