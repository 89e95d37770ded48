//! Why a `.pt` file cannot be read or imported.

use std::path::PathBuf;

pub(super) type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a `.pt` file cannot be read or imported. A message that names no file calls it "it".
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The file cannot be read from the disk.
    #[error(transparent)]
    Read(crate::Error),
    /// The file was read, but holds no checkpoint.
    #[error("{} is not a checkpoint of mlagents-learn: {cause}", path.display())]
    NotACheckpoint {
        /// The file.
        path: PathBuf,
        /// What is wrong with its contents.
        cause: Box<Error>,
    },
    /// It is not a whole zip archive.
    #[error(transparent)]
    Zip(#[from] zip::result::ZipError),
    /// One of the archive's entries is damaged.
    #[error(transparent)]
    Entry(#[from] std::io::Error),
    /// A part is missing or makes no sense.
    #[error("{0}")]
    Damaged(&'static str),
    /// It holds more of something than any checkpoint does.
    #[error("it has more than {limit} {things}")]
    TooLarge {
        /// The most that is read.
        limit: usize,
        /// What was counted.
        things: &'static str,
    },
    /// Its pickle does something that `torch.save` never writes.
    #[error("its pickle has the operation {0:#04x}, which no checkpoint needs")]
    UnknownOperation(u8),
    /// It is from a release whose modules have other names.
    #[error("its networks are laid out as before ML-Agents Release 17, which Lanista cannot read")]
    OldLayout,
    /// Its training had diverged.
    #[error("some of its weights are NaN or infinite; try an earlier numbered checkpoint")]
    NotFinite,
    /// Neither its weights nor a model show its sensors.
    #[error("it does not show its sensors, and its own model is not beside it")]
    UnknownSensors,
    /// Several choices of sensors could be its goals.
    #[error("it does not show which sensors are goals")]
    UnknownGoals,
    /// The game's vector sensors have changed in a way that the weights cannot be matched to.
    #[error(
        "it was trained on {trained} vector observations and the game has {now}, and a .pt file does not say which \
         sensors they came from; put the .onnx of the same step beside it, or start from it once with the game as it was"
    )]
    AmbiguousVectors {
        /// Their total length in the file.
        trained: usize,
        /// Their total length in the game.
        now: usize,
    },
    /// The game has nothing like the sensor at this position.
    #[error("it was trained with a sensor {0} that the game lacks")]
    MissingSensor(usize),
    /// Its weights are not those of the network that was asked for. The text says where they differ.
    #[error("{0}; it was trained with other sensors or settings")]
    Misfit(String),
    /// No network can be built from its settings.
    #[error(transparent)]
    Network(#[from] lanista_rl::Error),
    /// A text does not describe a sensor.
    #[error("write a sensor as 8, 20x6, 3x84x84 or goal:2")]
    BadSensor,
}
