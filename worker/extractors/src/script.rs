//! Any other frozen model, as a TorchScript file. Such a file is a program, and is run as it stands.

use std::path::{Path, PathBuf};

use sedcoord_native::errors::{Cause, without_backtrace};
use tch::{CModule, Device, IValue, Kind, TchError, Tensor};

use crate::format::Format;
use crate::{Description, Error, Network, Output, Request, Result};

const CONTRACT: &str =
    "forward must take [rows, samples] and return [rows, E], [rows, frames, E] or a tuple of the two";

pub struct Script {
    module: CModule,
    file: PathBuf,
    outputs: Vec<Output>,
}

/// A device that fails or is full is not the file's fault.
fn blame(file: &Path, doing: &str, error: &TchError) -> Error {
    let text = if let TchError::Torch(text) = error { text.clone() } else { error.to_string() };
    let message = without_backtrace(&text).to_owned();
    if Cause::of(&message) != Cause::Operation {
        return Error::Machine(message);
    }
    Error::in_file(file, format!("{doing}: {message}"))
}

impl Script {
    pub fn load(request: &Request, device: Device) -> Result<Script> {
        let file = request.file.clone();
        if !matches!(Format::of(&file)?, Format::TorchScript | Format::Unknown) {
            let problem =
                "it holds weights alone, and a `torchscript` extractor is a program from torch.jit.save";
            return Err(Error::in_file(&file, problem));
        }
        let unloadable = |error| blame(&file, "it is not a file that torch.jit.save wrote", &error);
        let mut module = CModule::load_on_device(&file, device).map_err(unloadable)?;
        module.f_set_eval().map_err(unloadable)?;
        Ok(Script { module, file, outputs: request.outputs.clone() })
    }

    pub fn describe(&self, samples: i64) -> Result<Description> {
        let _frozen = tch::no_grad_guard();
        // Two rows show up a trace that has its batch size built in.
        let outputs = self.embed(&Tensor::zeros([2, samples], (Kind::Float, Device::Cpu)))?;
        let macs = match self.module.method_is("macs", &[IValue::Int(samples)]) {
            Ok(IValue::Int(macs)) => macs.try_into().ok(),
            _ => None,
        };
        Ok(Description { shapes: outputs.iter().map(|output| output.size()[1..].to_vec()).collect(), macs })
    }

    fn breach(&self, problem: impl std::fmt::Display) -> Error {
        Error::in_file(&self.file, format!("{problem}; {CONTRACT}"))
    }
}

impl Network for Script {
    fn embed(&self, waveforms: &Tensor) -> Result<Vec<Tensor>> {
        // A copy, since the program may write to its argument.
        let returned = self.module.forward_is(&[IValue::Tensor(waveforms.copy())]);
        let failed =
            |error| blame(&self.file, &format!("it fails on waveforms of {:?}", waveforms.size()), &error);
        let values = match returned.map_err(failed)? {
            IValue::Tuple(values) => values,
            value => vec![value],
        };
        let (mut global, mut frames) = (None, None);
        for value in values {
            let IValue::Tensor(tensor) = value else {
                return Err(self.breach("it returns what is not a tensor"));
            };
            let (size, rows) = (tensor.size(), waveforms.size()[0]);
            let fits = tensor.is_floating_point() && tensor.numel() > 0 && size.first() == Some(&rows);
            match size.len() {
                2 if fits && global.is_none() => global = Some(tensor),
                3 if fits && frames.is_none() => frames = Some(tensor.transpose(1, 2)),
                _ => {
                    return Err(
                        self.breach(format!("it returns {:?} {size:?} for {rows} rows", tensor.kind()))
                    );
                }
            }
        }
        let take = |output: &Output| match (output, &global, &frames) {
            (Output::Global, Some(global), _) => Ok(global.shallow_clone()),
            (Output::Global, None, Some(frames)) => Ok(frames.mean_dim(2, false, Kind::Float)),
            (_, _, Some(frames)) => Ok(frames.shallow_clone()),
            (_, _, None) => Err(self.breach("it returns no frames")),
        };
        self.outputs.iter().map(take).collect()
    }
}
