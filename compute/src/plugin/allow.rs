//! The keys that are trusted, and the plugins that may load.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use minisign_verify::PublicKey;
use serde::Deserialize;

use super::signature::{read_text, verify};
use super::{Library, Plugin, Refusal, image};
use crate::{Backend, Cpu};

const VARIABLE: &str = "TILEFEED_PLUGINS";
const DEVICE_MEMORY_BYTES: u64 = 1 << 30;

/// The plugins that may load, and the keys that may sign them. It starts with none of either.
///
/// ```
/// use tilefeed_compute::plugin::{AllowList, Allowed, Refusal};
///
/// let list = AllowList::new().allow("faiss", Allowed::at("/nowhere/libtilefeed_faiss.so"))?;
/// assert!(matches!(list.load("faiss"), Err(Refusal::Unreadable(..))));
/// assert!(matches!(list.load("other"), Err(Refusal::Unlisted)));
/// # Ok::<(), tilefeed_compute::plugin::ListError>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct AllowList {
    keys: Vec<PublicKey>,
    plugins: BTreeMap<String, Allowed>,
}

/// An entry of an [`AllowList`].
#[derive(Clone, Debug)]
#[must_use]
pub struct Allowed {
    path: PathBuf,
    pub(super) settings: String,
    pub(super) device_memory_bytes: u64,
    pub(super) priority: Option<i32>,
}

/// Why there is no [`AllowList`].
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ListError {
    /// Its file cannot be read.
    #[error("cannot read the allow-list {path}: {1}", path = .0.display())]
    Unreadable(PathBuf, io::Error),
    /// Its file has this mistake.
    #[error("the allow-list {path} is wrong: {1}", path = .0.display())]
    Wrong(PathBuf, String),
    /// The key of this number, from 1, is not one. Its text is left out, in case it is a secret key.
    #[error("key {0} is not the second line of a minisign public key")]
    Key(usize),
    /// No plugin can have this name.
    #[error("{0:?} is not a plugin's name, which is of a-z, 0-9, _ and -")]
    Name(String),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Document {
    #[serde(default)]
    keys: Vec<String>,
    #[serde(default)]
    plugins: BTreeMap<String, Entry>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    path: PathBuf,
    #[serde(default)]
    settings: String,
    device_memory_bytes: Option<u64>,
    priority: Option<i32>,
}

impl Allowed {
    /// The library at `path`. Its signature has the same path, with `.minisig` added.
    pub fn at(path: impl Into<PathBuf>) -> Self {
        Self {
            path: path.into(),
            settings: String::new(),
            device_memory_bytes: DEVICE_MEMORY_BYTES,
            priority: None,
        }
    }

    /// Sets the plugin's own settings, such as `threads=4,gpu=off`.
    pub fn settings(mut self, settings: impl Into<String>) -> Self {
        self.settings = settings.into();
        self
    }

    /// Sets the most that each opening of it may allocate on an accelerator. It starts as 1 GiB.
    pub fn device_memory_bytes(mut self, bytes: u64) -> Self {
        self.device_memory_bytes = bytes;
        self
    }

    /// Sets its [`Backend::priority`].
    pub fn priority(mut self, priority: i32) -> Self {
        self.priority = Some(priority);
        self
    }
}

impl AllowList {
    /// A list that lets nothing load.
    pub fn new() -> Self {
        Self::default()
    }

    /// Reads the file that `TILEFEED_PLUGINS` names. There is no list if that is unset or empty, or
    /// if the program has more privilege than whoever set it, as under setuid.
    ///
    /// # Errors
    /// As [`read`](Self::read).
    pub fn from_environment() -> Result<Option<Self>, ListError> {
        let path = std::env::var_os(VARIABLE);
        let path = path.filter(|path| !path.is_empty() && !image::is_privileged());
        path.map(Self::read).transpose()
    }

    /// Reads a TOML file, in which a relative path starts from the file's folder.
    ///
    /// ```toml
    /// keys = ["RWQ..."]
    ///
    /// [plugins.faiss]
    /// path = "libtilefeed_faiss.so"
    /// ```
    ///
    /// # Errors
    /// If it cannot be read, or has a mistake or an unknown field.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, ListError> {
        let path = path.as_ref();
        let unreadable = |cause| ListError::Unreadable(path.to_owned(), cause);
        let text = read_text(path).map_err(unreadable)?;
        let mut folder = std::path::absolute(path).map_err(unreadable)?;
        folder.pop();

        let wrong = |mistake| ListError::Wrong(path.to_owned(), mistake);
        let document: Document = toml::from_str(&text).map_err(|mistake| {
            let before = text.bytes().take(mistake.span().map_or(0, |at| at.start));
            let line = 1 + before.filter(|&byte| byte == b'\n').count();
            wrong(format!("line {line}: {}", mistake.message()))
        })?;
        (document.into_list(&folder)).map_err(|mistake| wrong(mistake.to_string()))
    }

    /// Trusts a minisign public key, given as the second line of its file.
    ///
    /// # Errors
    /// If it is not one.
    pub fn trust(mut self, key: &str) -> Result<Self, ListError> {
        let key = PublicKey::from_base64(key.trim());
        (self.keys).push(key.map_err(|_| ListError::Key(self.keys.len() + 1))?);
        Ok(self)
    }

    /// Lets the plugin `name` load, in place of any other of that name.
    ///
    /// # Errors
    /// If the name is empty, or has anything but `a` to `z`, digits, `_` and `-`.
    pub fn allow(mut self, name: &str, plugin: Allowed) -> Result<Self, ListError> {
        let is_plain = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_' | b'-');
        if name.is_empty() || !name.bytes().all(is_plain) {
            return Err(ListError::Name(name.to_owned()));
        }
        self.plugins.insert(name.to_owned(), plugin);
        Ok(self)
    }

    /// The plugins' names, in alphabetical order.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.plugins.keys().map(String::as_str)
    }

    /// Verifies the plugin `name` as it is on disk now, and loads it unless the process already
    /// has it under that very signature.
    ///
    /// # Errors
    /// With the reason that it is refused.
    pub fn load(&self, name: &str) -> Result<Plugin, Refusal> {
        let allowed = self.plugins.get(name).ok_or(Refusal::Unlisted)?.clone();
        let library = Library::load(verify(name, &allowed.path, &self.keys)?)?;
        Ok(Plugin { library, allowed })
    }

    /// Loads the plugin `name` for a [`Registry`](crate::Registry). If it is refused, the back end
    /// fails to open with the reason.
    pub fn backend(&self, name: &str) -> Backend {
        match self.load(name).map_err(|refusal| refusal.of(name)) {
            Ok(plugin) => plugin.backend(),
            Err(error) => Backend::new(name, move || Err::<Cpu, _>(error.clone())),
        }
    }
}

impl Document {
    fn into_list(self, folder: &Path) -> Result<AllowList, ListError> {
        let list = (self.keys.iter()).try_fold(AllowList::new(), |list, key| list.trust(key))?;
        (self.plugins.into_iter()).try_fold(list, |list, (name, plugin)| {
            let allowed = Allowed {
                path: folder.join(plugin.path),
                settings: plugin.settings,
                device_memory_bytes: plugin.device_memory_bytes.unwrap_or(DEVICE_MEMORY_BYTES),
                priority: plugin.priority,
            };
            list.allow(&name, allowed)
        })
    }
}
