//! Where behaviours' first weights come from: checkpoints of Lanista or of `mlagents-learn`.

mod choice;
mod configuration;
mod earlier;
mod initial;
mod load;

pub use choice::{Choice, choose};
pub use configuration::stored_config;
pub(crate) use configuration::with_absent_behaviors;
pub use earlier::Earlier;
pub use initial::initial;
pub(crate) use initial::{explain_fresh_start, init_path};
pub use load::{inherit, load};
