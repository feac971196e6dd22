//! The blocking half of upkeep.

use crate::store::catalog::{Built, Survey, View};
use crate::store::files::{Fetcher, Folder, Pick, SegmentBuilder, live_postings};
use crate::store::format::SegmentId;
use crate::store::{Space, StoreError};

pub enum UpkeepJob {
    /// Removes these segments' files. With none, it only measures free space, as every job does.
    Remove(Vec<SegmentId>),
    Checkpoint(Vec<u8>),
    Survey(Vec<View>),
    Compact {
        inputs: Vec<View>,
        output: SegmentId,
        during: SegmentId,
    },
}

pub struct UpkeepDone {
    pub(super) job: UpkeepJob,
    pub(super) result: Result<Found, StoreError>,
    pub space: Option<Space>,
}

pub enum Found {
    Nothing,
    Surveys(Vec<(SegmentId, Survey)>),
    Copies(Option<Built>),
}

impl UpkeepJob {
    pub fn run(self, folder: &Folder) -> UpkeepDone {
        UpkeepDone { result: self.attempt(folder), job: self, space: folder.space() }
    }

    fn attempt(&self, folder: &Folder) -> Result<Found, StoreError> {
        match self {
            Self::Remove(ids) => ids.iter().try_for_each(|&id| folder.remove_segment(id))?,
            Self::Checkpoint(content) => folder.write_checkpoint(content)?,
            Self::Survey(views) => {
                let survey =
                    |view: &View| Ok((view.segment.id, Survey::of(&live_postings(folder, view)?)));
                return views.iter().map(survey).collect::<Result<_, _>>().map(Found::Surveys);
            }
            Self::Compact { inputs, output, during } => {
                let built = SegmentBuilder::new(folder, *output, *during)
                    .and_then(|builder| compact(folder, inputs, builder));
                if built.is_err() {
                    // The first error is the one to report, and start-up removes stray files.
                    let _ = folder.remove_segment(*output);
                }
                return built.map(Found::Copies);
            }
        }
        Ok(Found::Nothing)
    }

    /// The segments that it reads.
    pub(super) fn inputs(&self) -> Vec<SegmentId> {
        match self {
            Self::Survey(inputs) | Self::Compact { inputs, .. } => {
                inputs.iter().map(|view| view.segment.id).collect()
            }
            Self::Remove(_) | Self::Checkpoint(_) => Vec::new(),
        }
    }
}

/// Copies each live message once, with those of its places that are live.
fn compact(
    folder: &Folder,
    inputs: &[View],
    mut builder: SegmentBuilder,
) -> Result<Option<Built>, StoreError> {
    let mut fetcher = Fetcher::new(folder);
    for view in inputs {
        let mut live = Vec::new();
        for (lane, postings) in live_postings(folder, view)? {
            live.extend(postings.iter().map(|posting| (posting.location(), posting.place(lane))));
        }
        live.sort_unstable_by_key(|(location, _)| location.offset);
        let mut messages = live.chunk_by(|one, next| one.0 == next.0);
        let segment = view.segment.id;
        let picks: Vec<_> =
            messages.clone().map(|all| Pick { segment, location: all[0].0 }).collect();
        let mut places = Vec::new();
        fetcher.fetch(&picks, |message| {
            places.clear();
            places.extend(messages.next().into_iter().flatten().map(|(_, place)| *place));
            builder.add(&message, &places)
        })?;
    }
    builder.finish()
}
