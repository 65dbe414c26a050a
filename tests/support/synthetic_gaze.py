"""Small synthetic files in each eye tracker's format."""

import struct

TABLE = "time_s,x_px,y_px\n" + "".join(
    f"{n / 500:.3f},{'' if n == 3 else f'{1010.25 + n}'},{-20.75 + n}\n" for n in range(10)
)

ATARI = """frame_id,episode_id,score,duration(ms),unclipped_reward,action,gaze_positions
AB_1_1,null,0,2,0,0,80.25,105.25,80.75,105.75
AB_1_2,null,null,null,null,null,null
AB_1_3,null,10,3,10,4,81.25,-3.25,81.75,-3.75,82.25,-4.25
"""

ASC = """** CONVERTED FROM made_up.edf
MSG\t900 DISPLAY_COORDS = 0 0 1023 767
MSG\t901 !CAL eye check box: (L,R,T,B)
\t  -46    26   -68   -30
132.75  10.5  -3.25  0.5
INPUT\t950\t0
MSG\t990 TRIALID cat.png
START\t1000 \tLEFT\tRIGHT\tSAMPLES\tEVENTS
PUPIL\tDIAMETER
EVENTS\tGAZE\tLEFT\tRIGHT\tRATE\t 500.00\tTRACKING\tCR\tFILTER\t2
SAMPLES\tGAZE\tLEFT\tRIGHT\tRATE\t 500.00\tTRACKING\tCR\tFILTER\t2
1000\t  100.0\t  200.0\t  900.0\t  140.0\t  210.0\t 1100.0\t.....
SFIX L   1000
1002\t   .\t   .\t    0.0\t  140.0\t  210.0\t 1100.0\t.C...
MSG\t1003 -5 picture on
INPUT\t1003\t12
1004\t  100.0\t  200.0\t  900.0\t  140.0\t  210.0\t 1100.0\t.....
EFIX L   1000\t1004\t6\t  100.0\t  200.0\t    900
EFIX R   1000\t1002\t4\t  140.0\t  210.0\t   1100
1006\t   .\t   .\t    0.0\t   .\t   .\t    0.0\t.C.C.
EBLINK L 1006\t1006\t2
1008\t  -70.0\t  900.5\t  900.0\t  -30.0\t  910.5\t 1100.0\t.....
ESACC L  1006\t1008\t4\t  100.0\t  200.0\t  -70.0\t  900.5\t  20.50\t    300
END\t1010 \tSAMPLES\tEVENTS\tRES\t  35.00\t  37.00
INPUT\t1011\t12
MSG\t1020 TRIAL_RESULT 0
"""


def make_gazepoint_rows():
    """Yield two stimuli 5 s apart, of 12 rows at 50 Hz, each with two fixations around a blink."""
    for media, name in enumerate(("cat.png", "dog.png")):
        for n in range(12):
            is_second_fixation, is_valid = n >= 7, n not in (5, 6)
            start_s, x = (0.14, 1.25) if is_second_fixation else (0, 0.25)
            yield {
                "MEDIA_ID": media,
                "MEDIA_NAME": name,
                "CNT": n,
                "TIME(2024/03/02 10:20:30.500)": f"{n / 50:.5f}",
                "TIMETICK(f=10000000)": 3_504_312_699_860 + 50_000_000 * media + 200_000 * n,
                "FPOGX": f"{x:.5f}",
                "FPOGY": "0.50000",
                "FPOGS": f"{start_s:.5f}",
                "FPOGD": f"{(n if is_valid else 4) / 50 - start_s:.5f}",
                "FPOGID": 1 + is_second_fixation,
                "FPOGV": int(is_valid),
                "BPOGX": f"{x + (n if is_valid else 4) / 1000:.5f}",
                "BPOGY": "0.50000",
                "BPOGV": int(is_valid),
                "USER": "go" if media and n >= 2 else "",
                "BKID": 0 if is_valid else 1 + media,
                "LPMM": "3.50000",
                "LPMMV": int(is_valid),
            }


def make_gazepoint_export(include_column=lambda name: True, rows=None):
    """Return `rows` as a Gazepoint CSV export, with the columns that `include_column` accepts."""
    rows = list(make_gazepoint_rows()) if rows is None else rows
    names = [name for name in rows[0] if include_column(name)]
    lines = [names, *([str(row[name]) for name in names] for row in rows)]
    return "".join(",".join(line) + ",\n" for line in lines)


API_LOG = '<ACK ID="ENABLE_SEND_DATA" STATE="1" />\r\n' + "".join(
    f'<REC CNT="{n}" TIME="{7 + n / 50:.5f}" LPOGX="0.40000" LPOGY="0.50000" LPOGV="{int(n != 2)}" '
    f'RPOGX="0.50000" RPOGY="0.50000" RPOGV="1" USER="{"old" if n < 3 else "a, b"}" />\r\n'
    for n in range(6)
)


def make_eyelink_edf(sample_count=20, rate_hz=1000):
    """Return an EDF of the left eye, which moves one pixel per sample from (100, 200)."""

    def encode_item(kind, time_ms, body):
        return bytes([kind, 0, 0x21]) + struct.pack(">I", time_ms) + body + b"\0"

    def encode_message(time_ms, text):
        return encode_item(24, time_ms, b"\x5e" + struct.pack(">H", len(text) + 1) + text + b"\0")

    scales = bytes.fromhex("0030000a51000a7200014b0121000056000193 0001b4a780")
    parts = [
        b"SR_RESEARCH_1000FILE\nTYPE: EDF_FILE BINARY EVENT SAMPLE TAGGED\n",
        b"VERSION: EYELINK II 1\nSOURCE: EYELINK CL\nENDP:\n",
        encode_message(4990, b"GAZE_COORDS 0.00 0.00 799.00 599.00"),
        encode_message(4991, b"!MODE RECORD CR %d 2 1 L" % rate_hz),
        encode_item(15, 5000, b"\x41" + struct.pack(">H", rate_hz) + b"\0" + scales),
    ]
    for n in range(sample_count):
        time_ms, half = divmod(n * 2000 // rate_hz, 2)
        values = (1000 + 10 * n % 5000, 2000, 350, 350, 900, 0)
        parts.append(struct.pack(">HI6h", 0xA781 | 2 * half, 5000 + time_ms, *values))
    end = b"\x10\0\x41" + struct.pack(">I", 5001 + sample_count * 1000 // rate_hz) + b"\0"
    return b"".join([*parts, end, b"\0\0"])
