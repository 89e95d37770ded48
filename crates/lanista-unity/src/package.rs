//! What differs between versions of the `com.unity.ml-agents` package.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::Error;

/// Major, minor and patch. Suffixes such as `-exp.1` never decide anything, and are dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Package(pub u32, pub u32, pub u32);

/// The order of the floats of an uncompressed image.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ImageOrder {
    /// Pixel by pixel.
    ChannelsLast,
    /// Channel by channel.
    Planar,
}

impl Package {
    /// Assumed where no game has said which it uses.
    pub const CURRENT: Package = Package(4, 0, 1);

    /// Whether it runs models with Barracuda. Later packages use Sentis, also known as Inference Engine.
    pub fn uses_barracuda(self) -> bool {
        self.0 < 3
    }

    /// The newest `version_number` that it loads.
    pub fn model_version(self) -> u32 {
        if self.0 < 2 { 2 } else { 3 }
    }

    /// Whether its importer, a Barracuda before 1.2, permutes the weights of a `Gemm` by a width that it has
    /// guessed, and guesses wrongly after a `Slice`.
    pub(crate) fn guesses_widths(self) -> bool {
        self < Package(1, 7, 0)
    }

    /// Whether such a guess for a `Concat` is the sum over its inputs. Before Barracuda 1.1 it is the first's.
    pub(crate) fn adds_up_concat_widths(self) -> bool {
        self >= Package(1, 4, 0)
    }

    /// Whether its importer, Sentis 2.1, merges outputs that are computed alike, and then fails to store the model.
    pub(crate) fn merges_outputs(self) -> bool {
        self.0 == 3
    }

    /// From 3.0.0 the package declares images as planar, but only from 4.0.1 does it send them so.
    pub fn image_order(self) -> ImageOrder {
        if self < Package(4, 0, 1) { ImageOrder::ChannelsLast } else { ImageOrder::Planar }
    }
}

impl FromStr for Package {
    type Err = Error;

    fn from_str(text: &str) -> Result<Package, Error> {
        let numbers: Option<Vec<u32>> =
            text.split(['-', '+']).next().unwrap_or(text).split('.').map(|n| n.parse().ok()).collect();
        match numbers.as_deref() {
            Some(&[major]) => Ok(Package(major, 0, 0)),
            Some(&[major, minor]) => Ok(Package(major, minor, 0)),
            Some(&[major, minor, patch]) => Ok(Package(major, minor, patch)),
            _ => Err(Error::Package(format!("{text:?} is not a package version such as 3.0.0"))),
        }
    }
}

impl fmt::Display for Package {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.0, self.1, self.2)
    }
}

impl TryFrom<String> for Package {
    type Error = Error;

    fn try_from(text: String) -> Result<Package, Error> {
        text.parse()
    }
}

impl From<Package> for String {
    fn from(package: Package) -> String {
        package.to_string()
    }
}
