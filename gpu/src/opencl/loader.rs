//! Opening the loader, and finding out why it has no platform.

#![allow(unsafe_code)]

use std::ffi::OsStr;
use std::mem::ManuallyDrop;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::{env, fs};

use super::api::Api;
use super::llvm;

const LOADER: &str = if cfg!(windows) {
    "OpenCL.dll"
} else if cfg!(target_vendor = "apple") {
    "/System/Library/Frameworks/OpenCL.framework/OpenCL"
} else {
    "libOpenCL.so.1"
};

/// The installed loader, or the library that `TILEFEED_OPENCL_LIBRARY` names.
pub(super) fn installed() -> Result<&'static Api, String> {
    static LOADED: OnceLock<Api> = OnceLock::new();
    if let Some(api) = LOADED.get() {
        return Ok(api);
    }
    let named = env::var_os("TILEFEED_OPENCL_LIBRARY").filter(|path| !path.is_empty());
    if named.is_none()
        && let Some(llvm) = llvm::taken_by_rocm()
        && let Some(driver) = drivers().find(|name| llvm::may_be_used_by(name))
    {
        return Err(format!(
            "ROCm's compiler is using {llvm}, and if {driver} did too it would end the process"
        ));
    }
    let library = load(named.as_deref().unwrap_or(LOADER.as_ref()))
        .map_err(|cause| format!("the OpenCL loader cannot be loaded: {cause}"))?;
    // SAFETY: whoever installed or named the library vouches that it is OpenCL, and it is never
    // dropped.
    let api = unsafe { Api::new(&library) }
        .map_err(|name| format!("the OpenCL loader lacks {name}, and OpenCL 1.2 is needed"))?;
    Ok(LOADED.get_or_init(|| api))
}

/// A library is never unloaded, since it may have started threads.
fn load(name: &OsStr) -> Result<ManuallyDrop<libloading::Library>, String> {
    // SAFETY: whoever installed or named the library vouches for it, as for any that is linked.
    match unsafe { libloading::Library::new(name) } {
        Ok(library) => Ok(ManuallyDrop::new(library)),
        Err(error) => Err(std::error::Error::source(&error)
            .map_or_else(|| error.to_string(), ToString::to_string)),
    }
}

pub(super) const NO_DEVICE: &str = "no OpenCL driver found a device";

/// Where the loader looks on Linux, and the files there, each of which names a driver.
fn vendors() -> (PathBuf, Vec<PathBuf>) {
    let named = ["OCL_ICD_VENDORS", "OPENCL_VENDOR_PATH"].map(env::var_os);
    let named = named.into_iter().flatten().find(|path| !path.is_empty());
    let vendors = PathBuf::from(named.unwrap_or_else(|| "/etc/OpenCL/vendors".into()));
    let mut files: Vec<_> = match fs::read_dir(&vendors) {
        Ok(folder) => folder.flatten().map(|entry| entry.path()).collect(),
        Err(_) => vec![vendors.clone()],
    };
    files.retain(|file| file.extension().is_some_and(|it| it == "icd") && file.is_file());
    files.sort();
    (vendors, files)
}

/// Every library that a loader might start.
fn drivers() -> impl Iterator<Item = String> {
    let (vendors, files) = vendors();
    // In place of a folder, ocl-icd also takes a library, or a file of its own folder.
    let unread = env::var_os("OCL_ICD_VENDORS").filter(|_| files.is_empty() && !vendors.is_dir());
    let listed = env::var_os("OCL_ICD_FILENAMES").unwrap_or_default();
    let others: Vec<_> = (env::split_paths(&listed).chain(unread.map(PathBuf::from)))
        .map(|name| name.display().to_string())
        .filter(|name| !name.is_empty())
        .collect();
    let named = files.into_iter().filter_map(|file| named_by(&file).ok());
    named.chain(others)
}

/// A loader passes over a broken driver in silence, so this tries again what it has just tried.
pub(super) fn why_no_platform() -> String {
    if !cfg!(target_os = "linux") {
        return NO_DEVICE.to_owned();
    }
    let (vendors, files) = vendors();
    if files.is_empty() {
        let vendors = vendors.display();
        return format!("no OpenCL driver is installed: there is no .icd file at {vendors}");
    }
    let broken = files.iter().find_map(|file| {
        let cause = named_by(file).and_then(|name| load(name.as_ref())).err()?;
        let file = file.display();
        Some(format!(
            "the OpenCL driver of {file} cannot be loaded: {cause}"
        ))
    });
    broken.unwrap_or_else(|| NO_DEVICE.to_owned())
}

fn named_by(file: &Path) -> Result<String, String> {
    let text = fs::read_to_string(file).map_err(|error| error.to_string())?;
    match text.lines().next().unwrap_or_default() {
        "" => Err("the file names no library".to_owned()),
        name => Ok(name.to_owned()),
    }
}
