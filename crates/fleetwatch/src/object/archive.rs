//! Objects in a saved file. They stay packed, so neither side compresses anything.
//!
//! That makes patches, labels and digests a part of the format in `docs/reference/saved-caches.md`.

use std::{io, sync::Arc};

use bytes::{Buf, BufMut};
use triomphe::ThinArc;

use super::{
    Header, Object, Packer,
    codec::{Dictionary, Packed},
    dictionary::DictionarySet,
    template::Template,
};
use crate::state_dir::{Editor, FileName, Folder, RecordReader, RecordWriter, damaged};

/// The first byte of a record says what it is. An object's template is the last one before it in
/// the file.
const TEMPLATE: u8 = b'T';
const OBJECT: u8 = b'O';

const NO_DICTIONARY: u64 = 0;

/// Writes the objects, and any of their dictionaries that the folder lacks. Returns the files of
/// all their dictionaries.
pub(crate) fn write(
    mut objects: Vec<Object>,
    folder: &Editor<'_>,
    file: &mut RecordWriter,
) -> io::Result<Vec<FileName>> {
    let template = |object: &Object| Arc::as_ptr(&object.header().template);
    objects.sort_unstable_by_key(template);
    let (mut record, mut needs) = (Vec::new(), Vec::new());
    for group in objects.chunk_by(|a, b| template(a) == template(b)) {
        let dictionary = encode_template(&group[0].header().template, &mut record);
        file.record(&record)?;
        if let Some(dictionary) = dictionary
            && let name = FileName::Dictionary(dictionary.id)
            && !needs.contains(&name)
        {
            if !folder.is_current(name) {
                folder.write(name, |file| file.record(&dictionary.bytes).map(|()| Vec::new()))?;
            }
            needs.push(name);
        }
        for object in group {
            encode_object(object, &mut record);
            file.record(&record)?;
        }
    }
    Ok(needs)
}

fn encode_template(template: &Template, record: &mut Vec<u8>) -> Option<Arc<Dictionary>> {
    template.packed(|packed| {
        record.clear();
        record.put_u8(TEMPLATE);
        record.put_u64_le(packed.dictionary.map_or(NO_DICTIONARY, |dictionary| dictionary.id));
        // An object has at most 16 MiB.
        record.put_u32_le(packed.len as u32);
        record.put_u32_le(template.labels.len() as u32);
        record.put_slice(&template.labels);
        record.put_slice(packed.bytes);
        packed.dictionary.cloned()
    })
}

fn encode_object(object: &Object, record: &mut Vec<u8>) {
    let header = object.header();
    record.clear();
    record.put_u8(OBJECT);
    record.put_u64_le(header.digest);
    header.field_ends.iter().for_each(|end| record.put_u16_le(*end));
    record.put_u32_le(header.labels_end);
    record.put_u8(header.has_labels.into());
    record.put_slice(&object.0.slice);
}

/// A dictionary of the file being read, and the sizes of the bodies that it packs.
struct Usage {
    dictionary: Arc<Dictionary>,
    packed: usize,
    unpacked: usize,
}

/// Returns the objects and the files of their dictionaries, and leaves `packer` ready to pack their
/// next versions.
pub(crate) fn read(
    packer: &mut Packer,
    folder: &Folder,
    file: &mut RecordReader,
) -> io::Result<(Vec<Object>, Vec<FileName>)> {
    let mut objects = Vec::new();
    let dictionary_set = packer.dictionary_set.clone().ok_or_else(damaged)?;
    let (mut template, mut is_first, mut usages) = (None, false, Vec::<Usage>::new());
    while let Some(mut record) = file.next()? {
        match (record.try_get_u8()?, &template) {
            (TEMPLATE, _) => {
                let (id, len) = (record.try_get_u64_le()?, record.try_get_u32_le()? as usize);
                let labels = record.try_get_u32_le()? as usize;
                let (labels, bytes) = record.split_at_checked(labels).ok_or_else(damaged)?;
                if id != NO_DICTIONARY && usages.iter().all(|usage| usage.dictionary.id != id) {
                    let dictionary = dictionary(id, &dictionary_set, folder)?;
                    usages.push(Usage { dictionary, packed: 0, unpacked: 0 });
                }
                let dictionary =
                    usages.iter_mut().find(|usage| usage.dictionary.id == id).map(|usage| {
                        (usage.packed, usage.unpacked) =
                            (usage.packed + bytes.len(), usage.unpacked + len);
                        &usage.dictionary
                    });
                let (origin, packed) =
                    (Arc::clone(&packer.origin), Packed { bytes, len, dictionary });
                (template, is_first) =
                    (Some(Arc::new(Template::from_packed(origin, labels, packed))), true);
            }
            (OBJECT, Some(template)) => {
                let object = decode_object(record, template)?;
                if std::mem::take(&mut is_first) {
                    packer.families.restore(object.namespace(), object.name(), template);
                }
                objects.push(object);
            }
            _ => return Err(damaged()),
        }
    }
    if let Some(most) = usages.iter().max_by_key(|usage| usage.unpacked) {
        dictionary_set
            .resume_with(Arc::clone(&most.dictionary), most.packed as f64 / most.unpacked as f64);
    }
    Ok((objects, usages.iter().map(|usage| FileName::Dictionary(usage.dictionary.id)).collect()))
}

fn dictionary(
    id: u64,
    dictionary_set: &DictionarySet,
    folder: &Folder,
) -> io::Result<Arc<Dictionary>> {
    let name = FileName::Dictionary(id);
    if let Some(shared) = dictionary_set.find(id).filter(|_| folder.is_current(name)) {
        return Ok(shared);
    }
    let read = || {
        let dictionary = folder.read(name)?.next()?.and_then(Dictionary::new);
        dictionary.filter(|dictionary| dictionary.id == id).ok_or_else(damaged)
    };
    let dictionary =
        read().map_err(|error| io::Error::other(format!("it needs {name}: {error}")))?;
    folder.mark_current(name);
    Ok(dictionary_set.restore(dictionary))
}

fn decode_object(mut record: &[u8], template: &Arc<Template>) -> io::Result<Object> {
    let (digest, mut field_ends) = (record.try_get_u64_le()?, [0; 4]);
    for end in &mut field_ends {
        *end = record.try_get_u16_le()?;
    }
    let (labels_end, has_labels) = (record.try_get_u32_le()?, record.try_get_u8()? != 0);
    let ends = field_ends.map(usize::from).into_iter().chain([labels_end as usize, record.len()]);
    if !ends.is_sorted() {
        return Err(damaged());
    }
    let header =
        Header { template: Arc::clone(template), digest, field_ends, labels_end, has_labels };
    Ok(Object(ThinArc::from_header_and_slice(header, record)))
}
