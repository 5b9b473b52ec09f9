//! A row for every instruction in the PTX manual: its lowering, its role and its age.

use super::minimum::{ANY, Minimum};
use super::{
    Lowered, Lowering, asynchronous, atomic, bits, bulk, cluster, compare, control, convert, float,
    function, integer, matrix, mbarrier, memory, movement, multimem, query, rows, surface,
    tensor_copy, tensormap, texture, video, warp, wgmma,
};
use crate::ir::Role;
use std::collections::HashMap;
use std::sync::LazyLock;

pub(super) type Lower = fn(&mut Lowering<'_, '_>) -> Lowered;

pub(super) struct Entry {
    /// The opcode, with any modifiers that make it an instruction of its own.
    pub name: &'static str,
    /// `None` if the instruction is not supported.
    pub lower: Option<Lower>,
    /// What the checks take it for, unless its modifiers say more.
    pub role: Role,
    pub since: Minimum,
}

/// A row is `names => lowering`, then its `role` if it is not pure, then the oldest version and
/// target that have it, as in `since(78, 90)` for PTX 7.8 and `sm_90`.
macro_rules! sections {
    ($($title:literal {
        $($($name:literal)|+ => $lower:expr $(, role $role:ident)? $(, since $since:tt)?;)*
    })*) => {
        const SECTIONS: &[(&str, &[&[Entry]])] = &[$(($title, &[$({
            const ROW: Entry = Entry {
                name: "",
                lower: $lower,
                role: [$(Role::$role,)? Role::Other][0],
                since: [$($since,)? (ANY, ANY)][0],
            };
            &[$(Entry { name: $name, ..ROW },)+]
        },)*]),)*];
    };
}

sections! {
    "Arithmetic" {
        "add" | "sub" | "addc" | "subc" => Some(integer::add);
        "mul" => Some(integer::mul);
        "mad" | "madc" => Some(integer::mad);
        "mul24" | "mad24" => Some(integer::mul24);
        "clmad" => Some(bits::clmad), since(93, 80);
        "sad" => Some(integer::sad);
        "div" | "rem" => Some(integer::div);
        "abs" | "neg" => Some(integer::sign);
        "min" | "max" => Some(integer::extreme);
        "dp4a" | "dp2a" => Some(integer::dot), since(ANY, 61);
        "fma" => Some(float::arithmetic);
        "rcp" | "sqrt" => Some(function::inverse);
        "rsqrt" | "sin" | "cos" | "lg2" | "ex2" => Some(function::approximate);
        "tanh" => Some(function::approximate), since(70, 75);
        "testp" => Some(float::testp);
        "copysign" => Some(float::copysign);
    }
    "Bits" {
        "and" | "or" | "xor" | "not" => Some(bits::logic);
        "cnot" => Some(bits::cnot);
        "lop3" => Some(bits::lop3), since(ANY, 50);
        "shl" => Some(bits::shl);
        "shr" => Some(bits::shr);
        "shf" => Some(bits::shf), since(ANY, 32);
        "popc" | "clz" | "brev" => Some(bits::whole_word);
        "bfind" => Some(bits::bfind);
        "fns" => Some(bits::fns);
        "bfe" => Some(bits::bfe);
        "bfi" => Some(bits::bfi);
        "szext" => Some(bits::szext), since(76, 70);
        "bmsk" => Some(bits::bmsk), since(76, 70);
        "prmt" => Some(bits::prmt);
    }
    "Comparison and selection" {
        "set" => Some(compare::set);
        "setp" => Some(compare::setp);
        "selp" => Some(compare::selp);
        "slct" => Some(compare::slct);
    }
    "Moves and conversions" {
        "mov" => Some(movement::mov);
        "cvt" => Some(convert::cvt);
        "cvt.pack" => Some(convert::pack);
        "cvta" => Some(movement::cvta);
        "isspacep" => Some(movement::isspacep);
        "mapa" => Some(cluster::mapa), since(78, 90);
        "getctarank" => Some(cluster::getctarank), since(78, 90);
    }
    "Memory" {
        "ld" | "ldu" => Some(memory::ld), role Load;
        "st" => Some(memory::st), role Store;
        "atom" | "red" => Some(atomic::atom), role Atomic;
        "membar" => Some(memory::fence), role Fence;
        "fence" => Some(memory::fence), role Fence, since(ANY, 70);
        "prefetch" | "prefetchu" => Some(memory::cache_control);
        "applypriority" | "discard" => Some(memory::cache_control), since(74, 80);
        "createpolicy" => Some(memory::createpolicy), since(74, 80);
        "alloca" | "stacksave" | "stackrestore" => Some(control::stack), since(73, 52);
        "multimem" => Some(multimem::multimem), role Atomic, since(81, 90);
        "st.async" | "red.async" => Some(bulk::store), role Copy, since(81, 90);
        "st.bulk" => None;
        "multimem.st.async" | "multimem.red.async" => None, since(93, 100);
        "fabric" => None, since(93, 100);
    }
    "Asynchronous copies" {
        "cp.async" => Some(asynchronous::copy), role AsyncCopy, since(70, 80);
        "cp.async.commit_group" | "cp.async.wait_group" | "cp.async.wait_all" => Some(asynchronous::group), role AsyncCopy, since(70, 80);
        "cp.async.mbarrier.arrive" => Some(mbarrier::arrive_after_copies), role AsyncCopy, since(70, 80);
        "mbarrier" => Some(mbarrier::mbarrier), since(70, 80);
        "cp.async.bulk" | "cp.reduce.async.bulk" => Some(bulk::copy), role Copy, since(70, 80);
        "cp.async.bulk.commit_group" | "cp.async.bulk.wait_group" => Some(asynchronous::group), role Copy, since(70, 80);
        "cp.async.bulk.prefetch" => Some(bulk::prefetch), role Copy, since(70, 80);
        "cp.async.bulk.tensor" | "cp.reduce.async.bulk.tensor" => Some(tensor_copy::copy), role Copy, since(70, 80);
        "cp.async.bulk.prefetch.tensor" => Some(tensor_copy::prefetch), since(70, 80);
        "tensormap.replace" => Some(tensormap::replace), since(83, 90);
        "tensormap.query" => Some(tensormap::query), since(95, 90);
        "tensormap.cp_fenceproxy" => Some(tensormap::publish), since(83, 90);
        "multimem.cp.async.bulk" | "multimem.cp.reduce.async.bulk" => Some(bulk::copy), role Atomic, since(81, 90);
        "applypriority.async.bulk" => None, since(94, 100);
        "mbarrier.check_layout" => Some(mbarrier::check_layout), since(93, 90);
    }
    "Control" {
        "bra" => Some(control::bra);
        "brx.idx" => Some(control::brx);
        "call" => Some(control::call);
        "ret" | "exit" | "trap" | "brkpt" => Some(control::leave);
        "nanosleep" => Some(control::nanosleep), since(62, 70);
        "pmevent" => Some(control::hint);
        "setmaxnreg" => Some(control::hint), since(80, 90);
        "trace.mark" => None, since(95, 100);
        "griddepcontrol" => Some(control::griddepcontrol), since(78, 90);
    }
    "Barriers and warps" {
        "bar" | "barrier" => Some(control::barrier), role AlignedBarrier;
        "bar.warp" => Some(warp::sync), role WarpBarrier;
        "shfl" => Some(warp::shfl), role Shuffle;
        "vote" => Some(warp::vote), role Vote;
        "match" => Some(warp::matching), role Vote, since(ANY, 70);
        "redux" => Some(warp::redux), role Vote, since(70, 80);
        "activemask" => Some(warp::activemask), since(62, ANY);
        "elect" => Some(warp::elect), role Vote, since(80, 90);
        "barrier.cluster" => Some(cluster::barrier), since(78, 90);
        "clusterlaunchcontrol" => None, since(86, 100);
    }
    "Matrices" {
        "mma" => Some(matrix::mma), role Matrix, since(64, 70);
        "ldmatrix" => Some(rows::transfer), role Matrix, since(65, 75);
        "stmatrix" => Some(rows::transfer), role Matrix, since(78, 90);
        "movmatrix" => Some(rows::movmatrix), role Matrix, since(78, 75);
        "wmma.load" | "wmma.store" => Some(matrix::wmma_transfer), role Matrix, since(ANY, 70);
        "wmma.mma" => Some(matrix::wmma_multiply), role Matrix, since(ANY, 70);
        "wgmma" => Some(wgmma::order), since(80, 90);
        "wgmma.mma_async" => Some(wgmma::multiply), role Matrix, since(80, 90);
        "spcompress" | "spdecompress" => None, since(94, 100);
        "tcgen05" => None, since(86, 100);
    }
    "Textures and surfaces" {
        "tex" | "tld4" => Some(texture::tex), role Fetch;
        "txq" | "suq" => Some(query::query);
        "istypep" => Some(query::istypep);
        "suld" | "sust" | "sured" => Some(surface::access), role SurfaceAccess;
    }
    "Video" {
        "vadd" | "vsub" | "vabsdiff" | "vmin" | "vmax" | "vshl" | "vshr" | "vset" => Some(video::scalar);
        "vmad" => Some(video::vmad);
        "vadd2" | "vsub2" | "vavrg2" | "vabsdiff2" | "vmin2" | "vmax2" | "vset2" => Some(video::packed);
        "vadd4" | "vsub4" | "vavrg4" | "vabsdiff4" | "vmin4" | "vmax4" | "vset4" => Some(video::packed);
    }
}

/// The entries of each opcode, with those of the longest name first.
static BY_OPCODE: LazyLock<HashMap<&str, Vec<&Entry>>> = LazyLock::new(|| {
    let mut entries: HashMap<&str, Vec<&Entry>> = HashMap::new();
    for entry in SECTIONS
        .iter()
        .flat_map(|(_, rows)| rows.iter().copied().flatten())
    {
        let alike = entries
            .entry(entry.name.split('.').next().unwrap_or_default())
            .or_default();
        alike.push(entry);
        alike.sort_by_key(|entry| !entry.name.len());
    }
    entries
});

pub(super) fn find(opcode: &str, modifiers: &[&str]) -> Option<&'static Entry> {
    let fits = |entry: &&Entry| {
        entry.name[opcode.len()..]
            .split('.')
            .skip(1)
            .all(|part| modifiers.contains(&part))
    };
    BY_OPCODE.get(opcode)?.iter().copied().find(fits)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn page() -> String {
        let list = |names: Vec<&str>| {
            names
                .iter()
                .map(|name| format!("`{name}`"))
                .collect::<Vec<_>>()
                .join(" ")
        };
        let mut page = "# PTX instructions\n\n".to_owned()
            + "Every instruction in the PTX 9.5 manual. All that an H100 can run are supported. The others need a later\n"
            + "target than `sm_90a`. A launch that reaches one fails, and names it.\n"
            + "[The executor's page](ptx.md) has the unsupported forms of supported instructions.\n\n"
            + "| Subject | Supported | Not supported |\n| --- | --- | --- |\n";
        for (title, rows) in SECTIONS {
            let names = |supported| {
                rows.iter()
                    .copied()
                    .flatten()
                    .filter(|e| e.lower.is_some() == supported)
                    .map(|e| e.name)
                    .collect()
            };
            page += &format!(
                "| {title} | {} | {} |\n",
                list(names(true)),
                list(names(false))
            );
        }
        page + "\n<!-- Generated by `UPDATE_DOCS=1 cargo test -p cuda-mock-ptx --lib`. -->\n"
    }

    #[test]
    fn the_instruction_page_is_current() {
        let path = concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/../../docs/ptx-instructions.md"
        );
        if std::env::var_os("UPDATE_DOCS").is_some() {
            std::fs::write(path, page()).unwrap();
        }
        let written = std::fs::read_to_string(path).unwrap().replace("\r\n", "\n");
        assert_eq!(written, page(), "run this test with UPDATE_DOCS=1");
    }
}
