"""The font families of figures and replays, whose labels may be in any script."""

from matplotlib.font_manager import get_font_names

# matplotlib's own font lacks Chinese, Japanese and Korean. Windows, macOS or Linux has these.
_CJK_FAMILIES = (
    "Microsoft YaHei",
    "Yu Gothic",
    "Malgun Gothic",
    "Hiragino Sans GB",
    "Apple SD Gothic Neo",
    "Noto Sans CJK JP",
)
# matplotlib warns about each family that is listed and not installed.
FONT_FAMILIES = ["sans-serif", *filter(get_font_names().__contains__, _CJK_FAMILIES)]
