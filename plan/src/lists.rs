//! Many short lists in two flat arrays.

use std::ops::{Index, IndexMut, Range};

use crate::narrow;

/// Lists laid end to end. They hold fewer than 2^32 items in all.
#[derive(Debug, Clone)]
pub(crate) struct Lists<T = u32> {
    starts: Vec<u32>,
    items: Vec<T>,
}

impl<T> Default for Lists<T> {
    fn default() -> Self {
        Self {
            starts: vec![0],
            items: Vec::new(),
        }
    }
}

impl<T> Lists<T> {
    pub(crate) fn len(&self) -> usize {
        self.starts.len() - 1
    }

    pub(crate) fn items(&self) -> &[T] {
        &self.items
    }

    #[inline]
    pub(crate) fn clear(&mut self) {
        self.starts.truncate(1);
        self.items.clear();
    }

    #[inline]
    pub(crate) fn push(&mut self, list: impl IntoIterator<Item = T>) {
        self.items.extend(list);
        self.starts.push(narrow(self.items.len()));
    }

    pub(crate) fn iter(&self) -> impl ExactSizeIterator<Item = &[T]> + Clone {
        (0..narrow(self.len())).map(|list| &self[list])
    }

    /// Every item, after the number of its list.
    pub(crate) fn pairs(&self) -> impl Iterator<Item = (u32, &T)> + Clone {
        (0..)
            .zip(self.iter())
            .flat_map(|(list, items)| items.iter().map(move |item| (list, item)))
    }

    pub(crate) fn into_parts(self) -> (Vec<u32>, Vec<T>) {
        (self.starts, self.items)
    }

    #[inline]
    fn span(&self, list: u32) -> Range<usize> {
        self.starts[list as usize] as usize..self.starts[list as usize + 1] as usize
    }
}

impl<T: Copy + Default> Lists<T> {
    /// Sorts `(list, item)` pairs into `lists` lists, keeping their order within each.
    pub(crate) fn gather(lists: usize, pairs: impl Iterator<Item = (u32, T)> + Clone) -> Self {
        // Each list's start is kept one place late, where filling the list moves it to its end.
        let mut starts = vec![0u32; lists + 2];
        pairs
            .clone()
            .for_each(|(list, _)| starts[list as usize + 2] += 1);
        for list in 2..starts.len() {
            starts[list] += starts[list - 1];
        }
        let mut items = vec![T::default(); starts.pop().unwrap_or(0) as usize];
        pairs.for_each(|(list, item)| {
            let next = &mut starts[list as usize + 1];
            items[*next as usize] = item;
            *next += 1;
        });
        Self { starts, items }
    }
}

impl Lists {
    /// For each value below `values`, the lists that hold it, in rising order.
    pub(crate) fn transpose(&self, values: usize) -> Self {
        Self::gather(values, self.pairs().map(|(list, &value)| (value, list)))
    }
}

impl<T> Index<u32> for Lists<T> {
    type Output = [T];

    #[inline]
    fn index(&self, list: u32) -> &[T] {
        &self.items[self.span(list)]
    }
}

impl<T> IndexMut<u32> for Lists<T> {
    #[inline]
    fn index_mut(&mut self, list: u32) -> &mut [T] {
        let span = self.span(list);
        &mut self.items[span]
    }
}
